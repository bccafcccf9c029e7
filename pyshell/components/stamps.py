"""Stamps name a tuple, the same on every replay, so that a stateful bolt can count it once.

1. A stamp is the hidden last field of a stream: its message's sequence and number, its path, and its time.
2. The path has a step for each emit since the spout: the component, the stream, and which of the anchor's
   emits on that stream it was. It has the task only where every task got the anchor.
3. A pulse is an untracked tuple with a report on each of a spout task's sequences: its watermark, and its
   floor, which is its first unsettled number.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pyshell.protocol.routes import Route, Routes
from pyshell.protocol.values import _as_row
from pyshell.protocol.wire import Encoded

# Sequence, number, path and event time.
Stamp = tuple[str, int, str, float | None]
# Sequence, floor, watermark and status. None is not known yet.
Report = tuple[str, int | None, float | None, str]

STAMP_FIELD = "pyshell.stamp"
PULSE_STREAM = "pyshell.pulses"
# In the config of each component that has to do with stamps, and of no other.
STAMPS_KEY = "pyshell.stamps"
URL_KEY = "pyshell.state.url"

ACTIVE, IDLE, FINISHED = "active", "idle", "finished"
# A sequence that another task should be reading, and one that has a floor but does not affect event time.
ELSEWHERE, RETIRED = "elsewhere", "retired"
# Starts the name of a sequence that ends with its process. No component's name may start so.
TRANSIENT = "__"
# Starts the name of a sequence of a stateful bolt's emits.
OUTBOX = "outbox of "
# A time that is more seconds than this ahead of the clock does not move event time.
FURTHEST_AHEAD = 24 * 3600


class Position(NamedTuple):
    """As a reliable spout's `tup_id`: this message is the same record each time that it is read.

    A stateful bolt then counts it once, even if the spout dies and reads it again.

    Attributes:
        sequence: Names what is read, such as a file. Only one task of the spout may read it.
        number: The record's place in it, from 0. Numbers must rise, and may have gaps.

    Example:
        ```python
        self.emit([line], tup_id=Position("orders.csv", line_number))
        ```
    """

    sequence: str
    number: int


def next_stamp(stamp: Stamp, step: str, counts: dict[str, Iterator[int]]) -> list[Any]:
    """The stamp of an emit that is anchored to a tuple with `stamp`. `counts` belongs to that tuple."""
    sequence, number, path, time = stamp
    return [sequence, number, f"{path}{step}{next(counts.setdefault(step, itertools.count()))}", time]


def path_step(component: str, stream: str, task: int | None = None) -> str:
    """The lengths keep any two names apart."""
    named = "" if stream == "default" else f"{len(stream)}:{stream}"
    return f"/{len(component)}:{component}{named}{'' if task is None else f'@{task}'}#"


class StampedRoute(Route):
    """Its `fields` and `decode` leave the hidden field out."""

    fields: list[str]

    def __init__(self, plain: Route) -> None:
        vars(self).update(vars(plain))
        self.fields = list(plain.fields or ())[:-1]
        self.decode = lambda encoded: plain.decode(encoded)[:-1]
        self.encode = lambda values: self.stamped(values, None)
        self._encode_all = plain.encode

    def stamped(self, values: Any, stamp: object) -> Encoded:
        return self._encode_all([*as_row(values, self.fields), stamp])


def as_row(values: Any, fields: Sequence[str]) -> list[Any]:
    """Raises UsageError unless there is a value for each field."""
    return values if type(values) is list and len(values) == len(fields) else _as_row(values, fields)


def encode_for(route: Route, values: Any, ticket: Any) -> Encoded:
    """Encodes a message or its dead letter, with its ticket's stamp if the stream has stamps."""
    if isinstance(route, StampedRoute):
        return route.stamped(values, ticket.stamp(route.stream))
    return route.encode(values)


class StampedRoutes(Routes):
    def __missing__(self, key: tuple[str | None, int | None]) -> Route:
        route = super().__missing__(key)
        if route.fields and route.fields[-1] == STAMP_FIELD:
            route = self[key] = StampedRoute(route)
        return route
