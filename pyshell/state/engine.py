"""Applies inputs and timers to keyed state. It knows nothing of Storm, and is given its store and its clock.

1. An input is applied unless its stamp has been, or its number is under its sequence's floor.
2. States, timers, stamps and emits change together: in memory when a handler returns, and in the store at
   `commit`. No input may be acked before that, not even a repeat.
3. Event time only rises, and the timers that it has reached fire before the next input is applied.
4. `output_time` never passes a timer that has yet to fire, so a timer's emits are never late.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from pyshell.components.stamps import ACTIVE, FINISHED, FURTHEST_AHEAD, Report, Stamp
from pyshell.protocol.keys import key_hash
from pyshell.protocol.packed_values import pack, pack_or_refuse, unpack
from pyshell.state.cache import Cache
from pyshell.state.format import EVENT, WALL, stored_keys
from pyshell.state.pulses import Pulses, Source
from pyshell.state.seen import Seen
from pyshell.state.store import Changes, Progress, Store
from pyshell.state.turn import Turn, load_state

# An input as its handler takes it, the values of its key's fields, and its stamp.
Input = tuple[Any, Sequence[Any], Stamp]

CACHE_BYTES = 16 * 2**20
TIMERS_PER_COMMIT = 1000
TIMER_RETRY_SECONDS = 1.0
EXPIRY_KEYS, EXPIRY_SECONDS = 2000, 1.0
EMITS_PER_ROW, BYTES_PER_ROW = 500, 2**20
MOST_UNCOMMITTED_EMIT_BYTES = 16 * 2**20


class Handlers(Protocol):
    def process(self, turn: Turn, subject: Any) -> None: ...

    def on_timer(self, turn: Turn, due: float) -> None: ...

    def failed(self, error: BaseException, subject: Any) -> None:
        """A handler raised, and its turn was undone. `subject` is the input, or None for a timer."""

    def committed(self, subjects: list[Any], seconds: float | None) -> None:
        """These inputs may be acked. `seconds` is None if there was nothing to write."""


class Engine:
    def __init__(
        self,
        store: Store,
        handlers: Handlers,
        sources: Mapping[str, Source],
        clock: Callable[[], float],
        *,
        ttl: float | None = None,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        """`clock` gives Unix seconds."""
        self.store, self._handlers, self._clock, self._ttl = store, handlers, clock, ttl
        self._stored = store.join(clock(), ttl)
        self._next_number, self.event_time, self._output_time, self.status = self._stored
        self.cache = Cache(store, cache_bytes, ttl)
        self.repeats = self.emitted = self.emitted_bytes = 0
        # The inputs that were dropped for being under a floor, by sequence.
        self.under_floor: dict[str, int] = {}
        self.waiting: list[Any] = []
        self._seen = Seen(store)
        self.pulses = Pulses(sources)
        self._heard = ACTIVE
        # Event timers fire up to here. Only when all sources have finished can it be past event time.
        self._horizon = self.event_time
        self._first_timer = [store.first_timer(WALL), store.first_timer(EVENT)]
        # The furthest that an event timer was set ahead of its input, such as a window's size.
        self._longest_lead = -math.inf
        self._retry_timers_at = -math.inf
        # The key's spelling, or None for a timer that has fired or was cancelled.
        self._timers: dict[tuple[int, float, bytes], bytes | None] = {}
        self._emits: list[tuple[str, bytes, float]] = []
        self._emit_bytes = 0
        self._expired_to = b""
        # One task does it for all, as the store does not know whose a state is.
        self._expire_at = clock() if ttl is not None and store.identity.task == 0 else math.inf

    def apply(self, inputs: Sequence[Input]) -> None:
        """Those that succeed, or are repeats, join `waiting`."""
        self.fire_timers()
        now, seen, cache, process = self._clock(), self._seen, self.cache, self._handlers.process
        arrival = max(now, self.event_time)
        seen.prepare([stamp for _, _, stamp in inputs])
        # Spelled now, since a handler may change a field in place.
        every_fields = [fields for _, fields, _ in inputs]
        spellings = list(map(pack_or_refuse, every_fields))
        keys = stored_keys(every_fields, spellings)
        cache.prefetch(keys)
        for key, spelling, (subject, fields, whole_stamp) in zip(keys, spellings, inputs, strict=True):
            if cache.room < 0 or self._emit_bytes > MOST_UNCOMMITTED_EMIT_BYTES:
                self.commit()
            sequence, number, path, time = whole_stamp
            applied, stamp = seen[sequence], (number, path)
            if applied.has(stamp):
                self.repeats += 1
                if number < applied.floor:
                    self.under_floor[sequence] = self.under_floor.get(sequence, 0) + 1
            else:
                turn = Turn(fields, cache.get(key, now), arrival if time is None else time)
                try:
                    process(turn, subject)
                    self._keep(turn, key, spelling, now)
                except BaseException as error:
                    self._handlers.failed(error, subject)
                    continue
                applied.recent.add(stamp)
                applied.uncommitted.append(stamp)
            self.waiting.append(subject)

    def _keep(self, turn: Turn, key: bytes, spelling: bytes, now: float) -> None:
        if (packed := turn.outcome()) is not None:
            self.cache.put(key, spelling, packed, now)
        for clock, due, is_set in turn.timers:
            self._timers[clock, due, key] = spelling if is_set else None
            if is_set:
                self._first_timer[clock] = min(self._first_timer[clock], due)
                if clock == EVENT:
                    self._longest_lead = max(self._longest_lead, due - turn.timestamp, 0)
        for emit in turn.emits:
            self._emits.append(emit)
            self._emit_bytes += len(emit[1])

    def hear(self, source: str, task: int, reports: list[Report]) -> None:
        """Takes in a pulse."""
        self.pulses.hear(source, task, reports)
        for sequence, floor in self.pulses.floors().items():
            self._seen[sequence].raise_floor(floor)
        watermark, status = self.pulses.time()
        self._reach(watermark if self.pulses.timed else self._clock())
        if status == FINISHED and self._heard != FINISHED:
            # Only the timers that exist now, since one that sets the next would never end.
            self.commit()
            # All of them fire, but that of an absurd time must not make the next run's inputs late.
            furthest = self.event_time + self._longest_lead
            believable = self._clock() if furthest == -math.inf else min(self._clock(), furthest)
            self._reach(self.store.last_timer(EVENT, believable + FURTHEST_AHEAD))
            self._horizon = max(self._horizon, self.store.last_timer(EVENT))
        elif status != FINISHED:
            self._horizon = self.event_time
        self._heard = status

    def _reach(self, time: float) -> None:
        self.event_time = max(self.event_time, time)
        self._horizon = max(self._horizon, time)

    def due_at(self) -> float:
        """When `fire_timers` or `expire` has work, by the clock."""
        wall, event = self._first_timer
        if event <= self._horizon:
            wall = -math.inf
        elif not self.pulses.timed:
            wall = min(wall, event)
        return min(max(wall, self._retry_timers_at), self._expire_at)

    def fire_timers(self) -> None:
        now = self._clock()
        if not self.pulses.timed and self._first_timer[EVENT] <= now:
            self._reach(now)
        if now >= self._retry_timers_at:
            for clock, until in ((EVENT, self._horizon), (WALL, now)):
                if self._first_timer[clock] <= until:
                    self._fire(clock, until)

    def _fire(self, clock: int, until: float) -> None:
        reached = (-math.inf, b"")
        # A key's later timers wait for the one that failed.
        failing: set[bytes] = set()
        self.commit()
        while timers := [tuple(row) for row in self.store.timers(clock, reached, until, TIMERS_PER_COMMIT)]:
            self.cache.prefetch(key for _, key, _ in timers)
            # No more than were fetched, so that a new timer never overtakes one on the next page.
            for _ in range(TIMERS_PER_COMMIT):
                if not timers:
                    break
                due, key, spelling = heapq.heappop(timers)
                reached = (due, key)
                if key in failing or self._timers.get((clock, due, key), ()) is None:
                    continue
                turn = self._fire_one(clock, due, key, spelling)
                if turn is None:
                    failing.add(key)
                for its_clock, later, is_set in turn.timers if turn else ():
                    if is_set and its_clock == clock and due < later <= until:
                        heapq.heappush(timers, (later, key, spelling))
                if self.cache.room < 0 or self._emit_bytes > MOST_UNCOMMITTED_EMIT_BYTES:
                    break
            self.commit()
        self._first_timer[clock] = self.store.first_timer(clock)
        if self._first_timer[clock] <= until:  # It failed, or was set again for a time that has passed.
            self._retry_timers_at = self._clock() + TIMER_RETRY_SECONDS

    def _fire_one(self, clock: int, due: float, key: bytes, spelling: bytes) -> Turn | None:
        now = self._clock()
        packed = self.cache.get(key, now)
        if clock == EVENT:  # Just before, so that the sum of a minute falls in that minute.
            timestamp = max(math.nextafter(due, -math.inf), self._output_time)
        else:
            timestamp = self.event_time if self.pulses.timed else max(now, self.event_time)
        try:
            turn = Turn(load_state(spelling, spelling), packed, timestamp)
            turn.timers.append((clock, due, False))
            self._handlers.on_timer(turn, due)
            self._keep(turn, key, spelling, now)
        except BaseException as error:
            self._handlers.failed(error, None)
            return None
        return turn

    def expire(self) -> None:
        """Deletes some of the states that are past their ttl. They are hidden already."""
        now = self._clock()
        if self._ttl is not None and now >= self._expire_at:
            self._expired_to, count = self.store.expire(self._expired_to, EXPIRY_KEYS, now - self._ttl)
            self._expire_at = now if count > EXPIRY_KEYS / 10 else now + EXPIRY_SECONDS

    def commit(self) -> None:
        changes, seconds = self._collect(), None
        if changes != Changes(self._stored):
            started = self._clock()
            self.store.commit(changes)
            self._stored, seconds = changes.progress, self._clock() - started
        self.cache.trim()
        subjects, self.waiting = self.waiting, []
        self._handlers.committed(subjects, seconds)

    def _collect(self) -> Changes:
        first_timer = self._first_timer[EVENT]
        settled = min(self.event_time, math.nextafter(first_timer, -math.inf))
        self._output_time = max(self._output_time, settled)
        self.status = ACTIVE if first_timer <= self._horizon else self._heard
        outbox = list(self._outbox_rows())
        changes = Changes(Progress(self._next_number, self.event_time, self._output_time, self.status))
        changes.outbox = outbox
        self.cache.collect(changes)
        self._seen.collect(changes)
        for (clock, due, key), spelling in self._timers.items():
            if spelling is None:
                changes.deleted_timers.append((clock, due, key))
            else:
                changes.timers.append((clock, due, key, spelling, key_hash(unpack(spelling))))
        self._timers = {}
        return changes

    def _outbox_rows(self) -> Iterator[Sequence[Any]]:
        self.emitted += len(self._emits)
        self.emitted_bytes += self._emit_bytes
        emits, self._emits, self._emit_bytes = self._emits, [], 0
        start = size = 0
        for end, (_, values, _) in enumerate(emits, 1):
            size += len(values)
            if end == len(emits) or end - start == EMITS_PER_ROW or size > BYTES_PER_ROW:
                row = emits[start:end]
                yield self._next_number, len(row), min(time for _, _, time in row), pack(row)
                self._next_number += len(row)
                start, size = end, 0
