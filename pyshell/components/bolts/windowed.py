"""The bolt that handles its inputs in windows.

1. An input is acked when it has left its last window, and not before that window's handler has returned.
2. A failed input is in no later window, since its replay will be.
3. No input waits for others longer than `max_wait`: it would time out, and be counted again as a replay.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from pyshell.components.bolts.bolt import Bolt
from pyshell.components.bolts.holding import MAX_PENDING_KEY, Holding, outlasts_timeout, time_allowed
from pyshell.components.bolts.loop import BoltLoop
from pyshell.components.bolts.window_bounds import CountWindows, TimeWindows, Window
from pyshell.components.settings import COUNT, SECONDS, SECONDS_FROM_0, check_settings, optional
from pyshell.errors import UsageError
from pyshell.protocol.tuples import Tuple

# As seconds this is the year 5138, and as milliseconds 1973.
LATEST_EVENT_TIME = 1e11
SHORTEST_SLIDE = 0.001


class WindowedBolt(Bolt):
    """Set `window_count` or `window_seconds`. The windows tumble, unless `slide` is less than that."""

    window_count: int | None = None
    window_seconds: float | None = None
    slide: float | None = None
    time_field: str | None = None
    lag: float = 0.0
    late_stream: str | None = None
    max_wait: float | None = None

    _storm: Any

    def process_window(self, window: Window, /) -> None:
        """Handles one window, which is never empty. An exception fails its inputs."""
        raise NotImplementedError(f"{type(self).__name__} must define process_window(self, window).")

    def process(self, tup: Tuple) -> None:
        """Adds the input to its windows."""
        self._storm.policy.hold(tup)

    def _inputs_needed(self) -> float:
        return self.window_count if isinstance(self.window_count, int) else math.inf

    def _make_policy(self, loop: BoltLoop) -> Windows:
        return Windows(loop)


class Windows(Holding):
    bolt: WindowedBolt

    def __init__(self, loop: BoltLoop) -> None:
        super().__init__(loop)
        # By id, oldest first: each input that a window has yet to see, and when it came.
        self._held: OrderedDict[str, tuple[Tuple, float]] = OrderedDict()
        self._max_pending = loop.session.handshake.number(MAX_PENDING_KEY, math.inf)

    def start(self) -> None:
        super().start()
        bolt = self.bolt
        _check_settings(bolt)
        self._windows: CountWindows | TimeWindows
        if bolt.window_seconds:
            size = bolt.window_seconds
            self._windows = TimeWindows(size, bolt.slide or size, bolt.lag, self._close, self._leave)
        elif count := bolt.window_count:
            self._windows = CountWindows(count, int(bolt.slide or count), self._close, self._leave)
            self.check_pending("window_count", count)
        self._max_wait = self._checked_wait()
        if bolt.time_field:
            self._check_inputs(bolt.time_field)

    def _checked_wait(self) -> float:
        bolt, allowed = self.bolt, time_allowed(self.loop)
        if bolt.max_wait:
            if bolt.max_wait >= allowed and allowed < math.inf:
                self.session.reporter.warn_once(outlasts_timeout(self.loop, "max_wait", bolt.max_wait))
            return bolt.max_wait
        span = (bolt.window_seconds or 0) + bolt.lag
        if span >= allowed:
            raise UsageError(
                outlasts_timeout(self.loop, "window_seconds" + " and lag" * bool(bolt.lag), span)
            )
        return (span + allowed) / 2

    def _check_inputs(self, time_field: str) -> None:
        name, late_stream = type(self.bolt).__name__, self.bolt.late_stream
        late_fields = self.loop.routes[late_stream, None].fields if late_stream else None
        for source, streams in self.session.handshake.context.get("source->stream->fields", {}).items():
            for stream, fields in streams.items():
                if stream.startswith("__"):
                    continue
                if time_field not in fields:
                    raise UsageError(
                        f"{name}.time_field is {time_field!r}, but {source!r} emits: {', '.join(fields)}"
                    )
                if late_fields is not None and len(late_fields) != len(fields):
                    raise UsageError(
                        f"{name} passes late tuples on as they are, so its stream {late_stream!r} "
                        f"needs the fields of {source!r}: {', '.join(fields)}"
                    )

    def hold(self, tup: Tuple) -> None:
        windows, now = self._windows, self.session.clock()
        if isinstance(windows, CountWindows):
            self._keep(tup, now)
            windows.add(tup)
            return
        field = self.bolt.time_field
        time = _event_time(tup, field) if field else now + self.session.epoch
        if windows.is_late(time):
            self._pass_on_late(tup, time)
            return
        self._keep(tup, now)
        windows.add(tup, time)
        if len(self._held) == self._max_pending:
            self.session.reporter.warn_once(
                f"{type(self.bolt).__name__} holds {len(self._held)} tuples, and a spout task stops at as "
                f"many unacked messages, so windows may miss what is yet to come: raise {MAX_PENDING_KEY}."
            )
        windows.observe(time, tup.task if field else None)

    def _keep(self, tup: Tuple, now: float) -> None:
        super().hold(tup)
        self._held[tup.id] = (tup, now)

    def _pass_on_late(self, tup: Tuple, time: float) -> None:
        if self.bolt.late_stream:
            self.bolt.emit(tup.values, stream=self.bolt.late_stream)
        else:
            self.session.reporter.warn(
                f"{type(self.bolt).__name__} drops {tuple(tup.values)!r:.200}, since a window for the "
                f"time {time} has closed: raise lag, or set late_stream."
            )

    def _close(self, window: Window) -> None:
        inputs = [tup for tup in window if tup.id in self._held]
        if inputs:
            self.work_on(inputs, self.bolt.process_window, Window(list(inputs), window.start, window.end))

    def _leave(self, inputs: list[Tuple]) -> None:
        self.release([tup for tup in inputs if self._held.pop(tup.id, None)])

    def on_exception(self, error: Exception, inputs: Sequence[Tuple]) -> None:
        # With auto_fail off these are the user's to settle, and must not be acked as if they had succeeded.
        for tup in inputs:
            self._held.pop(tup.id, None)
        super().on_exception(error, inputs)

    def on_failed(self, tup_id: str) -> None:
        self._held.pop(tup_id, None)

    def wake_at(self) -> float | None:
        if not self._held:
            return None
        if isinstance(self._windows, TimeWindows) and not self.bolt.time_field:
            end = self._windows.next_end()
            return None if end is None else end - self.session.epoch
        due = next(iter(self._held.values()))[1] + self._max_wait
        return due if due < math.inf else None

    def wake(self) -> None:
        now = self.session.clock()
        if isinstance(self._windows, TimeWindows) and not self.bolt.time_field:
            self._windows.observe(now + self.session.epoch)
            return
        while (due := self.wake_at()) is not None and due <= now:
            self.session.reporter.warn_once(
                f"{type(self.bolt).__name__} stops waiting for input after {self._max_wait:g} s (max_wait). "
                f"If a spout is held back, raise its max_pending and {MAX_PENDING_KEY}."
            )
            self._windows.evict(next(iter(self._held.values()))[0])


def _event_time(tup: Tuple, field: str) -> float:
    time = tup[field]
    if not isinstance(time, int | float) or not abs(time) < LATEST_EVENT_TIME:
        raise UsageError(
            f"The time field {field!r} must hold seconds (not milliseconds), but has {time!r:.100}."
        )
    return float(time)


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
