"""The bolt that handles its inputs in windows."""

from __future__ import annotations

import math
from typing import Any

from pyshell.components.bolts.bolt import Bolt
from pyshell.components.bolts.loop import BoltLoop
from pyshell.components.bolts.policy import BoltPolicy
from pyshell.components.bolts.window_bounds import Window
from pyshell.components.bolts.window_policies import ByClock, ByCount, ByEventTime
from pyshell.components.settings import (
    COUNT,
    SECONDS,
    SECONDS_FROM_0,
    check_settings,
    optional,
    own_attribute,
)
from pyshell.errors import UsageError
from pyshell.protocol.tuples import Tuple

SHORTEST_SLIDE = 0.001


class WindowedBolt(Bolt):
    """Holds inputs in memory, and calls `process_window` for each window of them.

    Set `window_count` or `window_seconds`. A replay may count twice, and a window must fit in the message
    timeout. For exact or long windows, use an `AggregatingBolt`.

    Attributes:
        window_count: The size of a window, in tuples.
        window_seconds: The size of a window, in seconds.
        slide: The step between windows, in the same unit. By default the size, so that they do not overlap.
        time_field: The field with the event time. Without it, a tuple's time is when it arrives.
        lag: With `time_field`, by how many seconds tuples may be out of order. Default: 0.
        late_stream: With `time_field`, a stream for late tuples. Without it they are reported and dropped.
        max_wait: By count or by event time, the most seconds that a tuple waits for its windows to fill.
            The default is derived from the message timeout.

    Example:
        ```python
        class Average(WindowedBolt):
            outputs = ["average"]
            window_seconds = 10

            def process_window(self, window):
                self.emit([sum(tup["degrees"] for tup in window) / len(window)])
        ```
    """

    window_count: int | None = None
    window_seconds: float | None = None
    slide: float | None = None
    time_field: str | None = None
    lag: float = 0.0
    late_stream: str | None = None
    max_wait: float | None = None

    _storm: Any

    def process_window(self, window: Window, /) -> None:
        """Handles one window. An exception fails its inputs.

        Args:
            window: Never empty. Emits are anchored to all of its tuples.
        """
        raise NotImplementedError(f"{type(self).__name__} must define process_window(self, window).")

    def process(self, tup: Tuple) -> None:
        """Adds `tup` to its windows."""
        self._storm.policy.hold(tup)

    def _inputs_needed(self) -> float:
        return self.window_count if isinstance(self.window_count, int) else math.inf

    def _make_policy(self, loop: BoltLoop) -> BoltPolicy:
        return _Undecided(loop)


class _Undecided(BoltPolicy):
    """Hands over to the policy that the settings call for, once `initialize` has run."""

    def start(self) -> None:
        super().start()
        bolt = self.bolt
        _check_settings(bolt)
        if own_attribute(bolt, "group_key"):
            self.session.reporter.warn_once(
                f"{type(bolt).__name__} defines group_key, which a WindowedBolt never calls: a window holds "
                "all keys. Group them in process_window, or use an AggregatingBolt."
            )
        kind = ByCount if bolt.window_count else ByEventTime if bolt.time_field else ByClock
        self.loop.policy = kind(self.loop)


def _check_settings(bolt: WindowedBolt) -> None:
    name, size = type(bolt).__name__, bolt.window_count or bolt.window_seconds
    check_settings(
        bolt,
        window_count=optional(COUNT),
        window_seconds=optional(SECONDS),
        slide=optional(SECONDS if bolt.window_count is None else COUNT),
        max_wait=optional(SECONDS),
        lag=SECONDS_FROM_0,
    )
    if size is None or (bolt.window_count and bolt.window_seconds):
        raise UsageError(f"{name} must set one of window_count and window_seconds.")
    if not SHORTEST_SLIDE <= (bolt.slide or size) <= size < math.inf:
        raise UsageError(f"{name} needs a finite window, and a slide from {SHORTEST_SLIDE} up to its size.")
    if bolt.time_field and bolt.window_count:
        raise UsageError(f"{name} has a time_field, so it needs window_seconds in place of window_count.")
    if not bolt.time_field and (bolt.lag or bolt.late_stream):
        raise UsageError(f"{name} sets lag or late_stream, which need a time_field.")
    if bolt.max_wait and bolt.window_seconds and not bolt.time_field:
        raise UsageError(f"{name} closes its windows by the clock, so max_wait has no use: take it out.")
