"""A spout task's side of state: it stamps each message, and knows which are unsettled.

1. A floor never passes an unsettled message, and a watermark never passes its time.
2. A time counts towards the watermark once the next record, or the clock, bears it out. So one absurd time
   makes nothing late.
"""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Protocol

from pyshell.components.stamps import ACTIVE, FINISHED, FURTHEST_AHEAD, IDLE, TRANSIENT, Position, Report
from pyshell.errors import UsageError

LONGEST_NAME = 200
# After this many seconds with no further record, the last one's time is believed if it is not in the future.
_PAUSE = 1.0
# A longer gap between reports means that the spout was not asked to read.
_LONGEST_TURN = 5.0


class Settings(Protocol):
    lag: float
    idle_after: float
    idle_follows_clock: bool


class Sequence:
    def __init__(self, name: str, now: float) -> None:
        self.name = name
        self.unsettled: dict[Ticket, None] = {}
        self.last_number = -1
        # For how long it has had nothing to read.
        self._quiet = 0.0
        self._reported_at: float | None = now
        self._last_time = self._newest = self._watermark = -math.inf

    def add(self, ticket: Ticket) -> None:
        self.unsettled[ticket] = None
        self._reported_at = None
        if ticket.number > self.last_number:
            self.last_number = ticket.number

    def note_time(self, time: float) -> None:
        if time > self._newest < self._last_time:
            self._newest = min(time, self._last_time)
        self._last_time = time

    def times(self, lag: float, all_settled: bool) -> tuple[float, float]:
        """What a later reader may `resume` from, if it starts at the first unsettled record."""
        if all_settled:
            return max(self._watermark, self._newest - lag), self._last_time
        return self._watermark, -math.inf

    def resume(self, watermark: float, last_time: float) -> None:
        self._watermark, self._last_time = watermark, last_time

    def is_quiet_for(self, seconds: float) -> bool:
        return self._reported_at is not None and self._quiet >= seconds and not self.unsettled

    def report(self, now: float, settings: Settings, caught_up: bool, finished: bool) -> Report:
        if self._reported_at is None:
            self._quiet = 0.0
        elif caught_up:
            self._quiet += min(now - self._reported_at, _LONGEST_TURN)
        self._reported_at, tickets, status = now, list(self.unsettled), ACTIVE
        if not tickets and (finished or self.is_quiet_for(settings.idle_after)):
            status = FINISHED if finished else IDLE
        if (self._quiet >= _PAUSE or status != ACTIVE) and self._last_time <= now:
            self._newest = max(self._newest, self._last_time)
        if status == IDLE and settings.idle_follows_clock:
            self._newest, status = max(self._newest, now), ACTIVE
        oldest = min([ticket.time for ticket in tickets if ticket.time is not None], default=math.inf)
        self._watermark = max(self._watermark, min(self._newest - settings.lag, oldest))
        # The last number stays over the floor, since that record may yet be emitted on another stream.
        floor = min([ticket.number for ticket in tickets], default=self.last_number)
        return self.name, None if floor < 0 else floor, known(self._watermark), status


class Ticket:
    """Stands for a message until it is settled."""

    __slots__ = ("number", "sequence", "time")

    def __init__(self, sequence: Sequence, number: int, time: float | None) -> None:
        self.sequence, self.number, self.time = sequence, number, time

    def stamp(self, stream: str) -> list[Any]:
        path = "" if stream == "default" else f"{len(stream)}:{stream}"
        return [self.sequence.name, self.number, path, None if self.time == -math.inf else self.time]

    def close(self) -> None:
        self.sequence.unsettled.pop(self, None)


class Sequences:
    """Any thread may open and close tickets. `clock` gives Unix seconds."""

    def __init__(
        self, spout: str, clock: Callable[[], float], warn: Callable[[str], None], settings: Settings
    ) -> None:
        self._spout, self._clock, self._warn, self._settings = spout, clock, warn, settings
        self._own = Sequence(f"{TRANSIENT}{os.urandom(8).hex()}", clock())
        self._named: dict[str, Sequence] = {}
        self._lock = threading.RLock()

    def open(self, tup_id: object, time: float | None) -> Ticket:
        """Raises UsageError for a Position that is not valid."""
        with self._lock:
            if isinstance(tup_id, Position):
                return self.open_in(*self._at(tup_id), time)
            return self.open_in(self._own, self._own.last_number + 1, time)

    def open_in(self, sequence: Sequence, number: int, time: float | None) -> Ticket:
        ticket = Ticket(sequence, number, time)
        with self._lock:
            sequence.add(ticket)
            if time is None:
                return ticket
            if time <= self._clock() + FURTHEST_AHEAD:
                sequence.note_time(time)
                return ticket
        self._warn(f"The event time {time!r} is more than a day ahead, so it does not move the watermark.")
        return ticket

    def _at(self, position: Position) -> tuple[Sequence, int]:
        name, number = position
        if (type(number) is not int and not isinstance(number, Integral)) or not 0 <= number < 2**63:
            raise UsageError(f"A Position's number is a whole number from 0 to 2**63, not {number!r:.50}.")
        if not isinstance(name, str) or name not in self._named:
            if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= LONGEST_NAME):
                raise UsageError(
                    f"A Position's sequence is 1 to {LONGEST_NAME} printable characters, not {name!r:.50}."
                )
            self._named[name] = Sequence(f"{self._spout}/{name}", self._clock())
        sequence = self._named[name]
        if number < sequence.last_number:
            self._warn(
                f"{position!r} comes after number {sequence.last_number}. Numbers must rise: a stateful bolt "
                "takes one that it has passed for a repeat, and drops it."
            )
        return sequence, int(number)

    def report(self, sequence: Sequence, caught_up: bool, finished: bool = False) -> Report:
        """`caught_up` says that the spout would read on if there were more."""
        with self._lock:
            return sequence.report(self._clock(), self._settings, caught_up, finished)

    def reports(self, caught_up: bool, finished: bool = False, even_if_unused: bool = True) -> list[Report]:
        """With no sequence yet, the spout's own holds time back in its place, if `even_if_unused`."""
        with self._lock:
            # A spout that reads file after file would otherwise list them all for ever.
            for name, each in list(self._named.items())[:-1]:
                if each.is_quiet_for(2 * self._settings.idle_after + _PAUSE):
                    del self._named[name]
            own = [self._own] if self._own.last_number >= 0 or (even_if_unused and not self._named) else []
            return [self.report(each, caught_up, finished) for each in (*own, *self._named.values())]


def known(time: float) -> float | None:
    """A time as it travels."""
    return None if time == -math.inf else time


def unix_seconds(time: object, what: str) -> float:
    """Raises UsageError unless `time` is a finite number or an aware datetime."""
    if type(time) is not float:
        if isinstance(time, datetime) and time.utcoffset() is not None:
            return time.timestamp()
        if isinstance(time, Real | Decimal) and not isinstance(time, bool) and -1e300 < float(time) < 1e300:
            return float(time)
    elif math.isfinite(time):
        return time
    raise UsageError(f"{what} must be Unix seconds or a datetime with a time zone, not {time!r:.80}.")
