"""Which inputs make up each window, and when each input leaves its last. No clock and no I/O."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Hashable, Iterator

from pyshell.protocol.tuples import Tuple

# Times are whole microseconds here, so that no rounding moves an input across the edge of a window.
MICROS = 1_000_000


class Window:
    """What `WindowedBolt.process_window` gets. Loop over it for its tuples.

    Attributes:
        tuples: The inputs in the window.
        start: Where it starts: Unix seconds, or for a window by count a position in the task's input.
        end: The first time or position that is not in it.
    """

    def __init__(self, tuples: list[Tuple], start: float, end: float) -> None:
        self.tuples = tuples
        self.start = start
        self.end = end

    def __iter__(self) -> Iterator[Tuple]:
        return iter(self.tuples)

    def __len__(self) -> int:
        return len(self.tuples)

    def __repr__(self) -> str:
        return f"<Window of {len(self)} from {self.start} to {self.end}>"


class Seat:
    """An input's place in its windows. By event time, its replay takes the same seat."""

    __slots__ = ("arrived", "failed", "has_left", "rejected", "time", "tup")

    def __init__(self, tup: Tuple, time: int, arrived: float) -> None:
        self.tup = tup
        self.time = time
        self.arrived = arrived
        self.has_left = False
        # Whether this bolt has failed it, and so expects a replay.
        self.failed = False
        # Whether the user failed it, so that it counts in no window until it is replayed.
        self.rejected = False


# Gets a window's seats, start and end.
Close = Callable[[list[Seat], float, float], None]
Leave = Callable[[list[Seat]], None]


class CountWindows:
    """After every `slide` inputs, the last `size` of them."""

    def __init__(self, size: int, slide: int, close: Close, leave: Leave) -> None:
        self._size, self._slide, self._close, self._leave = size, slide, close, leave
        self._held: deque[Seat] = deque()
        self._count = self._unseen = 0

    def add(self, seat: Seat) -> None:
        self._held.append(seat)
        self._count += 1
        self._unseen += 1
        if self._unseen == self._slide:
            self._close_next()

    def evict(self, seat: Seat) -> None:
        """Makes the input leave now, after at least one window. Only failed inputs are older."""
        while seat in self._held:
            if self._unseen == len(self._held):
                self._close_next()
            else:
                oldest = self._held.popleft()
                self._leave([oldest])
                if oldest is seat:  # Spares a search through all that stay.
                    return

    def _close_next(self) -> None:
        held, self._unseen = self._held, 0
        window = list(held)
        leaving = [held.popleft() for _ in range(len(held) - (self._size - self._slide))]
        self._close(window, self._count - len(window), self._count)
        self._leave(leaving)


class TimeWindows:
    """Windows of `size` that end at each multiple of `slide`. Each closes as the watermark gets there."""

    def __init__(self, size: float, slide: float, lag: float, close: Close, leave: Leave) -> None:
        self._size, self._slide, self._lag = micros(size), micros(slide), micros(lag)
        self._close, self._leave = close, leave
        # In step with each other, in order of time.
        self._times: list[int] = []
        self._held: list[Seat] = []
        self._watermark: float = -math.inf
        self._newest: dict[Hashable, int] = {}

    def closed_ends(self, time: int) -> range:
        """The ends of this time's windows that have closed. With any, an input is late for all."""
        first = self._end_after(time)
        return range(first, int(max(first - 1, min(self._watermark, time + self._size))) + 1, self._slide)

    def add(self, seat: Seat) -> None:
        at = bisect_right(self._times, seat.time)
        self._times.insert(at, seat.time)
        self._held.insert(at, seat)

    def observe(self, time: int, sender: Hashable = None) -> None:
        """Moves the watermark to `lag` behind the sender that is furthest behind."""
        self._newest[sender] = max(time, self._newest.get(sender, time))
        self._advance(min(self._newest.values()) - self._lag)

    def evict(self, seat: Seat) -> None:
        """Closes all of the input's windows now, and waits no more for the senders that held them open."""
        end = self._end_after(seat.time + self._size) - self._slide
        self._newest = {
            sender: newest for sender, newest in self._newest.items() if newest - self._lag >= end
        }
        self._advance(end)

    def next_end(self) -> int | None:
        return self._next_end() if self._held else None

    def _next_end(self) -> int:
        return self._end_after(int(max(self._times[0], self._watermark)))

    def _end_after(self, time: int) -> int:
        return (time // self._slide + 1) * self._slide

    def _advance(self, watermark: int) -> None:
        while self._held and (end := self._next_end()) <= watermark:
            self._watermark, start = end, end - self._size
            window = self._held[: bisect_left(self._times, end)]
            count = bisect_left(self._times, start + self._slide)
            leaving = self._held[:count]
            del self._times[:count], self._held[:count]
            self._close(window, start, end)
            self._leave(leaving)
        self._watermark = max(self._watermark, watermark)


def micros(seconds: float) -> int:
    return round(seconds * MICROS)
