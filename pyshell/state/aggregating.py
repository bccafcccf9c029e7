"""Windows that are summed up as their inputs come.

Each open one is stored as [start, end, state]: a session with its key, and any other in the part for its end.
"""

from __future__ import annotations

import math
from copy import deepcopy
from typing import Any

from pyshell.components.bolts.window_bounds import MICROS, micros
from pyshell.components.hooks import check_result
from pyshell.components.settings import Rule, check_settings, optional
from pyshell.errors import UsageError
from pyshell.protocol.tuples import Tuple
from pyshell.state.timed import TimedBolt

MOST_WINDOWS_PER_INPUT = 1500
_SPAN = optional(
    Rule(
        "a finite number of seconds from 0.001",
        lambda value: isinstance(value, int | float) and 0.001 <= value < math.inf,
    )
)


class AggregatingBolt(TimedBolt):
    """Keeps a state for each key and window, and hands it to `on_window` when event time reaches the end.

    Set `window_seconds` or `session_gap`. Time is the spouts' event time, or the clock if they have none.

    Attributes:
        window_seconds: The size of a window.
        slide: The seconds from one window's end to the next. Default: the size, so that windows tumble.
        session_gap: A key's session ends when it has had no input for so many seconds. It needs `merge`.
        late_stream: A stream with the input's fields, for inputs whose window has closed.

    Example:
        ```python
        class PerMinute(AggregatingBolt):
            outputs = ["customer", "minute", "total"]
            window_seconds = 60

            def initial_state(self):
                return Decimal(0)

            def add(self, state, tup):
                return state + tup["amount"]

            def on_window(self, start, end, state):
                self.emit([self.key, start, state])
        ```
    """

    window_seconds: float | None = None
    slide: float | None = None
    session_gap: float | None = None

    _KIND = "windows"

    def initial_state(self) -> Any:
        """The state of a new window, before its first `add`. By default None."""

    def add(self, state: Any, tup: Tuple, /) -> Any:
        """Returns a window's state with one more input. Inputs come in any order.

        Args:
            state: The state so far. It may be changed in place and returned.
            tup: The input.
        """
        raise NotImplementedError

    def merge(self, a: Any, b: Any, /) -> Any:
        """Returns the state of two sessions together, when an input has closed the gap between them.

        Args:
            a: The state of the earlier session.
            b: The state of the later one.
        """
        raise NotImplementedError

    def on_window(self, start: float, end: float, state: Any, /) -> None:
        """Handles a closed window of `self.key`, which had at least one input. If it raises, it is retried.

        Args:
            start: In Unix seconds.
            end: The first time that is not in the window. A session ends `session_gap` after its last input.
            state: What the last `add` returned.
        """
        raise NotImplementedError

    def process(self, tup: Tuple) -> None:
        """Adds the input to its windows.

        Args:
            tup: The input.
        """
        time = self.timestamp
        if self.session_gap:
            self._add_to_session(tup, time, time + self.session_gap)
            return
        bounds = windows_of(time, self._size_micros, self._slide_micros)
        if bounds[0][1] <= self.event_time:  # So an input is in all of its windows or in none.
            self._pass_on_late(tup)
            return
        for start, end in dict.fromkeys(bounds):  # Floats cannot tell the windows of an absurd time apart.
            windows = self._stored_entries(end)  # There is only one, unless the size has changed.
            for window in windows:
                if window[0] == start:
                    break
            else:
                windows.append(window := [start, end, self._new_state()])
                self.set_timer(end, event_time=True)
            window[2] = self._folded_by("add", window[2], tup)

    def _add_to_session(self, tup: Tuple, start: float, end: float) -> None:
        met: list[Any] = []
        others: list[Any] = []
        for window in self._stored_entries():
            is_met = window[0] == start or (window[0] < end and start < window[1])
            (met if is_met else others).append(window)
        met.sort(key=lambda window: window[0])
        # Outside an open session, it might belong to one that has closed.
        if start < self.event_time and not (met and met[0][0] <= start):
            self._pass_on_late(tup)
            return
        state = met[0][2] if met else self._new_state()
        for window in met[1:]:
            state = self._folded_by("merge", state, window[2])
        for its_start, its_end, _ in met:
            start, end = min(start, its_start), max(end, its_end)
            # An older timer may also be that of a tumbling window, from before a redeploy.
            if its_end > self._storm.policy.last_inherited_timer:
                self.cancel_timer(its_end, event_time=True)
        self.set_timer(end, event_time=True)
        self._keep_only([*others, [start, end, self._folded_by("add", state, tup)]])

    def on_timer(self, at: float) -> None:
        """Closes the windows that end now.

        Args:
            at: Their end.
        """
        for part in (None, at):  # Both, since a redeploy may have changed the kind of window.
            windows = self._stored_entries(part)
            if closed := [window for window in windows if window[1] == at]:
                self._keep_only([window for window in windows if window[1] != at], part)
            for window in closed:
                check_result(self.on_window(*window))  # type: ignore[func-returns-value]

    def _last_end(self, time: float) -> float:
        return (_microsecond(time) + self._size_micros) // self._slide_micros * self._slide_micros / MICROS

    def _new_state(self) -> Any:
        return deepcopy(self.initial_state())  # It may be the same object each time.

    def _folded_by(self, method: str, state: Any, more: Any) -> Any:
        result = getattr(self, method)(state, more)
        if result is None and state is not None:
            raise UsageError(f"{type(self).__name__}.{method} returned None: it must return the new state.")
        return result

    def _check_on_start(self, inputs: list[tuple[str, str]]) -> None:
        name, size = type(self).__name__, self.window_seconds
        check_settings(self, window_seconds=_SPAN, slide=_SPAN, session_gap=_SPAN)
        if (size is None) == (self.session_gap is None):
            raise UsageError(f"{name} must set one of window_seconds and session_gap.")
        self._require_methods("add(self, state, tup)", "on_window(self, start, end, state)")
        if size is None:
            if self.slide is not None:
                raise UsageError(f"{name} has sessions, which do not slide: take slide out.")
            self._require_methods("merge(self, a, b)")
            return
        self._size_micros, self._slide_micros = micros(size), micros(self.slide or size)
        self._likely_part = self._last_end
        if not self._slide_micros <= self._size_micros <= self._slide_micros * MOST_WINDOWS_PER_INPUT:
            raise UsageError(
                f"{name}.slide must be from 1/{MOST_WINDOWS_PER_INPUT} of window_seconds up to all of it, "
                f"as each input is added to each of its windows. It is {self.slide!r} of {size!r}."
            )


def windows_of(time: float, size: int, slide: int) -> list[tuple[float, float]]:
    """The bounds around `time`, earliest first. Ends are multiples of `slide`, and both are microseconds."""
    at = _microsecond(time)
    ends = range((at // slide + 1) * slide, at + size + 1, slide)
    return [((end - size) / MICROS, end / MICROS) for end in ends]


def _microsecond(time: float) -> int:
    at = math.floor(time) * MICROS + micros(time % 1)
    # A window's emit is dated just before its end, and must not be rounded up to it.
    return at - 1 if at / MICROS > time else at
