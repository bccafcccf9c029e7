"""How long a replay waits."""

from __future__ import annotations

import random

from pyshell.errors import UsageError

# Our own generator, so that a seed of the user's keeps its sequence.
_random = random.Random()


class Backoff:
    """How long a reliable spout waits before each replay of a message.

    Args:
        first: The first wait, in seconds.
        factor: Each wait is this many times the last.
        cap: The longest wait, in seconds.
        jitter: Each wait is cut by a random share of up to this, so that replays spread out.

    Raises:
        UsageError: A wait is negative, `factor` is below 1, or `jitter` is not from 0 to 1.

    Example:
        ```python
        class Orders(SourceSpout):
            backoff = Backoff(first=0.5, cap=10)
        ```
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
        """Returns the seconds to wait after a message has failed `fails` times."""
        try:
            full = min(self.cap, self.first * self.factor ** (fails - 1))
        except OverflowError:
            full = self.cap if self.first else 0.0
        return full * (1 - self.jitter * _random.random())
