"""Kafka's partitions as sequences, for the stateful bolts below the spout.

1. A sequence lasts as long as the partition's assignment. So what is dropped with a lost partition, and was
   never acked, raises no floor.
2. Its name has the topic's id, since a topic that is made anew starts at offset 0 again.
3. Every task lists every partition, so that one which nobody reads yet holds event time back.
4. A partition's times are committed with its offset. Otherwise its next reader would know no time, and would
   hold all windows open, until a new record came.
"""

from __future__ import annotations

import math
import re
import threading
import time
from contextlib import suppress
from typing import Any

from pyshell.components.spouts.sequences import Sequence, Ticket
from pyshell.components.spouts.stamping import Stamper
from pyshell.components.stamps import ELSEWHERE, RETIRED, Report
from pyshell.runtime.session import Shutdown

REFRESH_SECONDS = 2.0
# An offset's metadata: the watermark, and the last record's time. Other programs may write something else.
_TIMES = re.compile(r"pyshell (-inf|[-+.e0-9]+) (-inf|[-+.e0-9]+)")
_CALLBACK = re.compile(r"logger|on_commit|.*_cb")


class KafkaStamper(Stamper):
    def __init__(self, cache: Any) -> None:
        super().__init__(cache)
        self._name = cache.session.handshake.context.component_id
        self._every_partition: set[tuple[str, int]] | None = None
        self._heard_at = -math.inf
        # By the Partition of each assignment: its sequence, and the serial number of its latest record.
        self._sequences: dict[Any, Sequence] = {}
        self._serials: dict[Any, int] = {}
        self._admin: Any = None

    def start(self, config: dict[str, Any], topics: list[str]) -> None:
        from confluent_kafka.admin import AdminClient

        # The consumer reports what goes wrong, and this client would only warn of the consumer's settings.
        quiet = {key: value for key, value in config.items() if not _CALLBACK.fullmatch(key)}
        oauth = {key: config[key] for key in config.keys() & {"oauth_cb"}}
        self._admin = AdminClient({**quiet, **oauth, "log_level": 0})
        threading.Thread(
            target=self._list_partitions, args=[topics], name="pyshell-topics", daemon=True
        ).start()

    def _list_partitions(self, topics: list[str]) -> None:
        from confluent_kafka import KafkaException

        def is_read(name: str) -> bool:
            return any(re.search(each, name) if each.startswith("^") else each == name for each in topics)

        while True:
            self._admin.poll(0)
            with suppress(KafkaException):
                # Asking for a topic by name could create it.
                found = self._admin.list_topics(timeout=5).topics
                self._every_partition = {
                    (name, number) for name in found if is_read(name) for number in found[name].partitions
                }
                self._heard_at = time.monotonic()
            if self.cache.session.closing.wait(REFRESH_SECONDS):
                return

    def assign(self, partitions: dict[Any, str | None]) -> None:
        """On the client's thread, before their first records. Each comes with its offset's metadata."""
        ids = {topic: self._topic_id(topic) for topic in {partition.topic for partition in partitions}}
        sequences = {each: sequence for each, sequence in self._sequences.items() if not each.ended}
        for each, metadata in partitions.items():
            name = f"{self._name}/{each.topic}/{each.number}/{ids[each.topic]}"
            if each not in sequences or sequences[each].name != name:
                sequences[each] = Sequence(name, time.time())
                if times := _TIMES.fullmatch(metadata or ""):
                    sequences[each].resume(*map(float, times.groups()))
        self._serials = {each: self._serials.get(each, 0) for each in sequences}
        self._sequences = sequences

    def metadata(self, partition: Any) -> str:
        """On the client's thread, for the offset that it stores now."""
        watermark, last_time = self._sequences[partition].times(self._spout.lag, not partition.open)
        return f"pyshell {watermark!r} {last_time!r}"

    def _topic_id(self, topic: str) -> str:
        from confluent_kafka import KafkaError, KafkaException, TopicCollection

        session = self.cache.session
        while not session.closing.is_set():
            try:
                asked = self._admin.describe_topics(TopicCollection([topic]), request_timeout=5)
                return str(asked[topic].result().topic_id)
            except KafkaException as error:
                if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    return "deleted"
                session.reporter.error(f"Cannot learn the id of the topic {topic!r}: {error.args[0].str()}")
                session.closing.wait(1)
        raise Shutdown

    def open(self, message_id: Any, origin: Any, seconds: float | None) -> Ticket:
        if origin is None:
            return super().open(message_id, origin, seconds)
        (partition, serial, _), offset = origin, message_id[2]
        sequence = self._sequences[partition]
        if serial > self._serials[partition]:  # Otherwise it is decoded again.
            self._serials[partition] = serial
            if offset <= sequence.last_number:
                self.assign({partition: None})
                sequence = self._sequences[partition]
        return self.sequences.open_in(sequence, offset, seconds)

    def reports(self) -> list[Report] | None:
        if self._every_partition is None:
            return None
        # Nothing comes from a broker that is away, and yet no partition is idle.
        listening = self.cache.is_reading and time.monotonic() < self._heard_at + 2 * REFRESH_SECONDS
        times: dict[tuple[str, int], Any] = dict.fromkeys(sorted(self._every_partition), (None, ELSEWHERE))
        reports = self.sequences.reports(listening, even_if_unused=False)
        for partition, sequence in self._sequences.items():
            name, floor, *its_time = self.sequences.report(sequence, listening and partition.at_end)
            # Only now, since its messages are dropped once it has ended.
            if not partition.ended:
                times[partition.topic, partition.number] = its_time
                reports.append((name, floor, None, RETIRED))
        return reports + [
            (f"{topic}/{at}", None, mark, status) for (topic, at), (mark, status) in times.items()
        ]
