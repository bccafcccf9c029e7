"""The retry policy: how long a replay waits, and how many messages may be in flight."""

from __future__ import annotations

import random

from pyshell.errors import UsageError

# Our own generator, so that a seed of the user's keeps its sequence.
_random = random.Random()


class Backoff:
    """The wait before a replay: `first` seconds, times `factor` each time, up to `cap`.

    Each wait is cut by a random part of up to `jitter`, so that messages that failed together spread out.
    """

    def __init__(
        self, first: float = 0.1, factor: float = 2.0, cap: float = 30.0, jitter: float = 0.5
    ) -> None:
        if not (first >= 0 and factor >= 1 and cap >= 0 and 0 <= jitter <= 1):
            raise UsageError("Backoff needs first >= 0, factor >= 1, cap >= 0 and jitter from 0 to 1.")
        self.first = first
        self.factor = float(factor)
        self.cap = cap
        self.jitter = jitter

    def delay(self, fails: int) -> float:
        try:
            full = min(self.cap, self.first * self.factor ** (fails - 1))
        except OverflowError:
            full = self.cap if self.first else 0.0
        return full * (1 - self.jitter * _random.random())


class Window:
    """How many messages may be in flight, so that queues never grow until everything in them times out.

    The quickest ack so far is the topology's own latency; the rest of the timeout is room for queueing.
    Each ack predicts the queueing at a full window, from its own and from how many were in flight before
    it. Under a quarter of the room allows one more message, which doubles the window each round trip.
    Over half of it, or a timeout, allows one fewer.

    A timeout also takes away the floor, which could keep a slow bolt flooded. Acks slowly build it up again.
    """

    def __init__(self, timeout: float, least: int, most: int) -> None:
        self._timeout = timeout
        self._least = min(least, most)
        self._floor: float = self._least
        self._most = most
        # A bolt that takes a second per tuple gets through the first round in time.
        self.size = min(max(int(timeout), 2, least), most)
        self._quickest = self._room = float("inf")

    def on_ack(self, latency: float, place: int, demand: int) -> None:
        """The message was the `place`th in flight. A window grows only to twice the `demand` for it."""
        if self._floor < self._least and latency < self._timeout * 0.75:
            self._floor += 0.25
            self.size = max(self.size, int(self._floor))
        if latency < self._quickest:
            self._quickest, self._room = latency, max(self._timeout - latency, self._timeout / 4)
        queueing = (latency - self._quickest) * self.size / place
        if queueing > self._room / 2:
            self._shrink()
        elif self.size < self._most and queueing < self._room / 4 and self.size <= 2 * demand:
            self.size += 1

    def on_timeout(self) -> None:
        self._floor = 1
        self._shrink()

    def _shrink(self) -> None:
        self.size = max(int(self._floor), self.size - 1)
