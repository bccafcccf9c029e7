"""Bolts that handle their inputs in batches."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from pyshell.components.bolts.bolt import Bolt
from pyshell.components.bolts.holding import Holding, outlasts_timeout, time_allowed
from pyshell.components.bolts.loop import BoltLoop
from pyshell.components.settings import COUNT, SECONDS, check_settings, optional
from pyshell.protocol.tuples import Tuple

SECONDS_WITHOUT_TICKS = 1.0


class BatchingBolt(Bolt):
    """Gathers inputs into batches, and calls `process_batch` when one is full or old, or on a tick.

    Attributes:
        batch_size: A batch is processed when it has this many inputs. By default there is no limit.
        secs_between_batches: A batch is processed this long after its first input. Default: 1 if the bolt
            gets no ticks.
        ticks_between_batches: All batches are processed on the tick after this many. Default: 1.

    Example:
        ```python
        class Save(BatchingBolt):
            batch_size = 500

            def process_batch(self, key, tups):
                self.database.insert_many([tup.values for tup in tups])
        ```
    """

    batch_size: int | None = None
    secs_between_batches: float | None = None
    ticks_between_batches: float = 1

    _storm: Any

    def group_key(self, tup: Tuple) -> Hashable:
        """Returns the key of the batch that `tup` belongs in. By default all inputs share one batch."""
        return None

    def process_batch(self, key: Any, tups: list[Tuple]) -> None:
        """Handles one batch. Returning acks its inputs, and an exception fails them.

        Args:
            key: What `group_key` returned for them.
            tups: The inputs, oldest first. Emits are anchored to all of them, unless you pass `anchors`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define process_batch(self, key, tups).")

    def process(self, tup: Tuple) -> None:
        """Adds `tup` to its batch."""
        self._storm.policy.hold(tup)

    def process_tick(self, tup: Tuple) -> None:
        """Counts the tick `tup`, and processes the batches once `ticks_between_batches` have gone by."""
        policy = self._storm.policy
        policy.ticks_waited += 1
        if policy.ticks_waited > self.ticks_between_batches and policy.batches:
            policy.ticks_waited = 0
            self.process_batches()

    def process_batches(self) -> None:
        """Processes every batch now."""
        self._storm.policy.finish()

    def _inputs_needed(self) -> float:
        return self.batch_size if isinstance(self.batch_size, int) else 0

    def _make_policy(self, loop: BoltLoop) -> Batches:
        return Batches(loop)


class TicklessBatchingBolt(BatchingBolt):
    """A `BatchingBolt` that ignores ticks.

    Attributes:
        secs_between_batches: A batch is processed this long after its first input. Default: 2.
    """

    secs_between_batches: float | None = 2.0
    ticks_between_batches = math.inf


class Batches(Holding):
    bolt: BatchingBolt

    def __init__(self, loop: BoltLoop) -> None:
        super().__init__(loop)
        # By key, oldest first: when the batch began, and its inputs by id.
        self.batches: OrderedDict[Hashable, tuple[float, dict[str, Tuple]]] = OrderedDict()
        self._batch_of: dict[str, dict[str, Tuple]] = {}
        self.ticks_waited = 0
        self._max_age = math.inf

    def start(self) -> None:
        super().start()
        bolt = self.bolt
        check_settings(bolt, batch_size=optional(COUNT), secs_between_batches=optional(SECONDS))
        tick = self.session.handshake.number("topology.tick.tuple.freq.secs", 0) or math.inf
        by_ticks = tick * (bolt.ticks_between_batches + 1)
        self._max_age = bolt.secs_between_batches or (
            SECONDS_WITHOUT_TICKS if by_ticks == math.inf else math.inf
        )
        longest, setting = min((self._max_age, "secs_between_batches"), (by_ticks, "ticks_between_batches"))
        if longest >= time_allowed(self.loop):
            self.session.reporter.warn_once(outlasts_timeout(self.loop, setting, longest))
        self.check_pending("batch_size", bolt.batch_size or 0)

    def keep(self, tup: Tuple) -> None:
        key = self.bolt.group_key(tup)
        batch = self.batches.get(key)
        if batch is None:
            batch = self.batches[key] = (self.session.clock(), {})
        batch[1][tup.id], self._batch_of[tup.id] = tup, batch[1]
        if len(batch[1]) >= (self.bolt.batch_size or math.inf):
            self.flush(key)

    def drop(self, tup_id: str) -> None:
        self._batch_of.pop(tup_id, {}).pop(tup_id, None)

    def flush(self, key: Hashable) -> None:
        inputs = list(self.batches.pop(key)[1].values())
        for tup in inputs:
            self._batch_of.pop(tup.id, None)
        # A copy, so that a handler which empties its list still settles every input.
        if inputs and self.work_on(inputs, self.bolt.process_batch, key, list(inputs)):
            self.release(inputs)

    def finish(self) -> None:
        while self.batches:
            self.flush(next(iter(self.batches)))

    def wake_at(self) -> float | None:
        if not self.batches or self._max_age == math.inf:
            return None
        return next(iter(self.batches.values()))[0] + self._max_age

    def wake(self) -> None:
        now = self.session.clock()
        while (due := self.wake_at()) is not None and due <= now:
            self.flush(next(iter(self.batches)))
