"""An entry of the retry cache."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pyshell.protocol.routes import Route
from pyshell.protocol.wire import Encoded


class Message:
    """What a reliable spout emitted. `attempts` counts its sends; `timed_out` describes its last fail."""

    __slots__ = (
        "_born",
        "_clock",
        "_encoded",
        "_place",
        "_route",
        "_sent",
        "_stands_for",
        "attempts",
        "id",
        "timed_out",
    )

    def __init__(self, message_id: Any, route: Route, encoded: Encoded, clock: Callable[[], float]) -> None:
        self.id = message_id
        self.attempts = 0
        self.timed_out = False
        self._route = route
        # A snapshot: compact, and out of the user's reach.
        self._encoded = encoded
        self._clock = clock
        self._born = self._sent = clock()
        self._place = 0
        # For a dead letter, the message that was given up.
        self._stands_for: Message | None = None

    @property
    def values(self) -> list[Any]:
        """A fresh copy of the values as they were emitted."""
        return self._route.decode(self._encoded)

    @property
    def stream(self) -> str:
        return self._route.stream

    @property
    def age(self) -> float:
        """Seconds since the emit."""
        return self._clock() - self._born

    def __repr__(self) -> str:
        return f"Message({self.id!r}, {self.values!r}, stream={self.stream!r}, attempts={self.attempts})"
