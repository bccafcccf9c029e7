"""The spout for Kafka."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyshell.components.spouts.loop import SpoutLoop
from pyshell.errors import UsageError
from pyshell.sources.broker import POLL_SECONDS, BrokerReader, BrokerSpout, Lease

DEFAULTS = {"auto.offset.reset": "earliest", "auto.commit.interval.ms": 1000}
# The client commits what we store: in the background, when a partition is taken away, and when it closes.
OURS = {"enable.auto.commit": True, "enable.auto.offset.store": False, "enable.partition.eof": True}
# A pause throws away what the client has fetched, so a short wait for room makes none.
PAUSE_AFTER_SECONDS = 1.0

_logger = logging.getLogger("pyshell.kafka")
# The client logs each failed connection, many a second. They also reach `_on_error`, which is throttled.
_logger.addFilter(lambda record: not record.getMessage().startswith("FAIL "))


class KafkaRecord(NamedTuple):
    """`value` is None for a tombstone. `timestamp` is in seconds."""

    value: bytes | None
    key: bytes | None = None
    topic: str = ""
    partition: int = 0
    offset: int = 0
    timestamp: float | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()


class KafkaSpout(BrokerSpout):
    """Reads topics in a consumer group, and commits an offset once all before it are settled."""

    outputs: Sequence[Any] = ["value"]
    servers = ""
    topics: str | Sequence[str] = ()
    group = ""
    client_config: Mapping[str, Any] = {}

    def __init__(
        self,
        servers: str | None = None,
        topics: str | Sequence[str] | None = None,
        group: str | None = None,
        client_config: Mapping[str, Any] | None = None,
    ) -> None:
        self._set(servers=servers, topics=topics, group=group, client_config=client_config)

    def decode(self, record: KafkaRecord, /) -> Sequence[Any] | None:
        """The values to emit, or None to skip the record. By default its value as UTF-8 text."""
        return [None if record.value is None else record.value.decode()]

    def _make_policy(self, loop: SpoutLoop) -> KafkaReader:
        return KafkaReader(loop)


class Partition(Lease):
    """One assignment of a partition. Only offsets that were read can be open, so gaps hold nothing up."""

    def __init__(self) -> None:
        # Offsets by serial number, since a log that was cut short uses an offset twice.
        self.open: dict[int, int] = {}
        self.read_up_to = self.stored = -1

    def settled_up_to(self) -> int:
        return min([self.read_up_to, *self.open.values()])


class KafkaReader(BrokerReader):
    spout: KafkaSpout

    def prepare(self) -> None:
        spout = self.spout
        self.require("servers", "topics", "group")
        self._kafka = self.import_client("confluent_kafka", "confluent-kafka")
        self._partitions: dict[tuple[str, int], Partition] = {}
        # None while the assignment has partitions that may be either.
        self._paused: bool | None = None
        if clashes := sorted(OURS.keys() & spout.client_config.keys()):
            raise UsageError(
                f"{type(spout).__name__} decides what to commit: take {clashes[0]} out of its config."
            )
        config = {
            **DEFAULTS,
            "error_cb": self._on_error,
            "logger": _logger,
            **spout.client_config,
            **OURS,
            "bootstrap.servers": spout.servers,
            "group.id": spout.group,
        }
        try:
            self._consumer = self._kafka.Consumer(config)
        except self._kafka.KafkaException as error:
            reason = error.args[0].str()
            raise UsageError(
                f"Kafka's client refuses the config of {type(spout).__name__}: {reason}"
            ) from None

    def read(self) -> None:
        consumer, topics = self._consumer, self.spout.topics
        try:
            consumer.subscribe(
                [topics] if isinstance(topics, str) else list(topics),
                on_assign=self._on_assign,
                on_revoke=self._on_revoke,
                on_lost=self._on_lost,
            )
            store_at = 0.0
            while not self.session.closing.is_set():
                self._set_paused(not (self.loop.active and self._wait_for_room()))
                event = consumer.poll(0 if self._paused else POLL_SECONDS)
                if event is not None:
                    self._on_event(event)
                if time.monotonic() >= store_at:
                    store_at = time.monotonic() + POLL_SECONDS
                    self._store_offsets()
                if not self.loop.active:
                    self.session.closing.wait(POLL_SECONDS)
            self._store_offsets()
        finally:
            consumer.close()

    def _wait_for_room(self) -> bool:
        if not self.has_room():
            self._room.clear()
            if not self.has_room() and not self.session.closing.is_set():
                self._room.wait(POLL_SECONDS if self._paused else PAUSE_AFTER_SECONDS)
        return self.has_room()

    def _set_paused(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            (self._consumer.pause if paused else self._consumer.resume)(self._consumer.assignment())

    def _on_event(self, event: Any) -> None:
        error = event.error()
        if error is not None and error.code() != self._kafka.KafkaError._PARTITION_EOF:
            self._on_error(error)
            return
        key, offset = (event.topic(), event.partition()), event.offset()
        partition = self._partitions.get(key)
        if partition is None:  # Its new owner reads it.
            return
        if error is not None:  # The end of the log, which may lie past a transaction's marker.
            partition.read_up_to = offset
            return
        number = next(self._numbers)
        partition.open[number] = offset
        partition.read_up_to = offset + 1
        millis = event.timestamp()[1]
        record = KafkaRecord(
            event.value(),
            event.key(),
            *key,
            offset,
            millis / 1000 if millis >= 0 else None,
            event.headers() or (),
        )
        self.take(record, (*key, offset), partition, number)

    def confirm(self, lease: Partition, number: int, acked: bool) -> None:
        del lease.open[number]

    def _store_offsets(self) -> None:
        self.confirm_settled()
        for key, partition in self._partitions.items():
            offset = partition.settled_up_to()
            if offset != partition.stored:
                try:
                    self._consumer.store_offsets(offsets=[self._kafka.TopicPartition(*key, offset)])
                    partition.stored = offset
                except self._kafka.KafkaException as error:
                    # The partition is gone, and the next poll will say so.
                    if error.args[0].code() != self._kafka.KafkaError._STATE:
                        raise

    def _on_assign(self, consumer: Any, partitions: list[Any]) -> None:
        self._partitions.update({(each.topic, each.partition): Partition() for each in partitions})
        self._paused = None

    def _on_revoke(self, consumer: Any, partitions: list[Any]) -> None:
        self._store_offsets()
        self._on_lost(consumer, partitions)

    def _on_lost(self, consumer: Any, partitions: list[Any]) -> None:
        for each in partitions:
            if partition := self._partitions.pop((each.topic, each.partition), None):
                partition.ended = True

    def _on_error(self, error: Any) -> None:
        if error.fatal():
            raise self._kafka.KafkaException(error)
        self.session.reporter.error(
            f"{type(self.spout).__name__} keeps trying after Kafka's error: {error.str()}"
        )
