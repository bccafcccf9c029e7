"""Event-time windows that have closed, kept so that a replay can have them computed again.

Storm does not tell a bolt that its result failed further down. All that the bolt sees is its inputs coming a
second time, late. So a replay is known by its sender, time and values. No clock and no I/O.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Iterable
from functools import cached_property

from pyshell.components.bolts.window_bounds import Seat

# For windows that have not failed. Those that have are bounded by the spouts' caches.
MAX_BYTES = 64 * 2**20
TUPLE_OVERHEAD_BYTES = 300


class ClosedWindow:
    def __init__(self, seats: list[Seat], start: int, end: int, size: float) -> None:
        self.seats, self.start, self.end, self.size = seats, start, end, size
        self.touched = 0.0
        # The seats whose replays wait for this window to be computed again, and until when.
        self.replayed: set[Seat] = set()
        self.due = math.inf

    @cached_property
    def by_time(self) -> dict[int, list[Seat]]:
        index: dict[int, list[Seat]] = {}
        for seat in self.seats:
            index.setdefault(seat.time, []).append(seat)
        return index


class ClosedWindows:
    def __init__(self, keep_seconds: float, overlap: float) -> None:
        """Each tuple is in `overlap` windows, which share it."""
        self._keep_seconds, self._overlap = keep_seconds, overlap
        # By end, the longest untouched first.
        self._done: OrderedDict[int, ClosedWindow] = OrderedDict()
        self._failed: OrderedDict[int, ClosedWindow] = OrderedDict()
        self._bytes = 0.0

    def add(self, seats: list[Seat], start: int, end: int, now: float) -> ClosedWindow:
        tuple_bytes = TUPLE_OVERHEAD_BYTES + len(repr(seats[len(seats) // 2].tup.values))
        window = ClosedWindow(seats, start, end, len(seats) * (8 + tuple_bytes / self._overlap))
        self._forget(now)
        self._done[end], window.touched = window, now
        self._bytes += window.size
        return window

    def note_failure(self, window: ClosedWindow, now: float) -> None:
        if self._done.pop(window.end, None):
            self._bytes -= window.size
        self._failed[window.end], window.touched = window, now
        self._failed.move_to_end(window.end)

    def find(self, ends: Iterable[int]) -> list[ClosedWindow]:
        """The windows with these ends; none if any of them is forgotten."""
        found = [self._failed.get(end) or self._done.get(end) for end in ends]
        return [window for window in found if window] if all(found) else []

    def _forget(self, now: float) -> None:
        oldest = now - self._keep_seconds
        while self._failed and next(iter(self._failed.values())).touched < oldest:
            self._failed.popitem(last=False)
        while self._done and (self._bytes > MAX_BYTES or next(iter(self._done.values())).touched < oldest):
            self._bytes -= self._done.popitem(last=False)[1].size
