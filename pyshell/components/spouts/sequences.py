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


class Settings(Protocol):
    lag: float
    idle_after: float
    idle_follows_clock: bool


class Sequence:
    def __init__(self, name: str, now: float) -> None:
        self.name = name
        self.unsettled: dict[Ticket, None] = {}
        self.last_number: int | None = None
        self._last_time = self._newest = self._watermark = -math.inf
        self._read = self._read_by_last_report = 0
        self._busy_at = now

    def add(self, ticket: Ticket, latest: float) -> None:
        self.unsettled[ticket] = None
        self.last_number, time = ticket.number, ticket.time
        self._read += 1
        if time is not None and time <= latest:
            if time > self._newest < self._last_time:
                self._newest = min(time, self._last_time)
            self._last_time = time

    def report(self, now: float, settings: Settings, caught_up: bool, finished: bool) -> Report:
        tickets = list(self.unsettled)
        if self._read != self._read_by_last_report or not caught_up:
            self._busy_at, self._read_by_last_report = now, self._read
        quiet = now - self._busy_at
        status = (
            ACTIVE if tickets else FINISHED if finished else IDLE if quiet >= settings.idle_after else ACTIVE
        )
        if (quiet >= _PAUSE or status != ACTIVE) and self._last_time <= now:
            self._newest = max(self._newest, self._last_time)
        if status == IDLE and settings.idle_follows_clock:
            self._newest, status = max(self._newest, now), ACTIVE
        times = (ticket.time for ticket in tickets if ticket.time is not None)
        self._watermark = max(self._watermark, min(self._newest - settings.lag, min(times, default=math.inf)))
        # The last number stays over the floor, since that record may yet be emitted on another stream.
        floor = min((ticket.number for ticket in tickets), default=self.last_number)
        return self.name, floor, None if self._watermark == -math.inf else self._watermark, status


class Ticket:
    """Stands for a message until it is settled."""

    __slots__ = ("number", "sequence", "time")

    def __init__(self, sequence: Sequence, number: int, time: float | None) -> None:
        self.sequence, self.number, self.time = sequence, number, time

    def stamp(self, stream: str) -> list[Any]:
        return [
            self.sequence.name,
            self.number,
            "" if stream == "default" else f"{len(stream)}:{stream}",
            self.time,
        ]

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
        self._lock = threading.Lock()

    def open(self, tup_id: object, time: float | None) -> Ticket:
        """Raises UsageError for a Position that is not valid."""
        with self._lock:
            if isinstance(tup_id, Position):
                sequence, number = self._at(tup_id)
            else:
                sequence, number = self._own, (self._own.last_number or 0) + 1
            ticket = Ticket(sequence, number, time)
            latest = math.inf if time is None else self._clock() + FURTHEST_AHEAD
            sequence.add(ticket, latest)
        if time is not None and time > latest:
            self._warn(
                f"The event time {time!r} is more than a day ahead, so it does not move the watermark."
            )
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
        if sequence.last_number is not None and number < sequence.last_number:
            self._warn(
                f"{position!r} comes after number {sequence.last_number}. Numbers must rise: a stateful bolt "
                "takes one that it has passed for a repeat, and drops it."
            )
        return sequence, int(number)

    def reports(self, caught_up: bool, finished: bool = False) -> list[Report]:
        """`caught_up` says that the spout would read on if there were more."""
        with self._lock:
            # With no sequence yet, the spout's own holds time back in its place.
            own = [self._own] if self._own.last_number or not self._named else []
            now = self._clock()
            return [
                each.report(now, self._settings, caught_up, finished)
                for each in (*own, *self._named.values())
            ]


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
