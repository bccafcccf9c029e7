"""How long a replay waits."""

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
