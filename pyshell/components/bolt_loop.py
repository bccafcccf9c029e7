"""Feeds a bolt, and keeps the ledger of its unsettled inputs.

Storm halts the worker for a second ack or fail of an input, and for an anchor on a settled one. So:

1. Only whoever removes an input from `open` may send its ack or fail, and does so afterwards.
2. An emit is queued before the ack or fail of its anchors. In general a lock makes the look-up and the append
   one step; the ack on return waits for that lock only while `_anchoring` says that it is in use. The common
   emit does both in a single expression with no call in between, and CPython hands over the GIL only at calls
   and loops.
3. The input in work is a context variable, so no thread or task ever sees another one's input.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from pyshell.components.component import ComponentLoop
from pyshell.components.hooks import as_exception, check_result
from pyshell.components.metrics import Counter
from pyshell.errors import FailTuple, UsageError
from pyshell.protocol.frames import END, SYNC, frame, quote, unexpected
from pyshell.protocol.tuples import HEARTBEAT_STREAM, TICK_STREAM, Tuple, values_type
from pyshell.runtime.session import Session, Shutdown

if TYPE_CHECKING:
    from pyshell.components.bolt import Bolt

# What an emit without `anchors` is anchored to. A bare id also says that the common emit is safe.
CURRENT: ContextVar[str | Sequence[str] | None] = ContextVar("pyshell_anchors", default=None)

MANY_OPEN_INPUTS = 100_000


class BoltLoop(ComponentLoop):
    kind = "bolt"

    def __init__(self, bolt: Bolt, session: Session) -> None:
        super().__init__(bolt, session)
        self.bolt = bolt
        # Each unsettled input's id, and that id as JSON.
        self.open: dict[str, str] = {}
        self.ticks = 0
        self._lock = threading.RLock()
        self._anchoring = 0
        self._values_classes: dict[tuple[str, str], type[tuple[Any, ...]]] = {}
        self._oldest: tuple[str | None, float] = (None, 0.0)
        try:
            fields = self.routes[None, None].fields
        except UsageError:
            fields = None
        self._has_outputs = self.routes.any_declared()
        self.default_fields = fields or ()
        self._extension: float | None = None
        self._announce_extension()
        # One attribute, so that the watchdog reads both as one: the seconds so far, and when work resumed.
        self._stopwatch: tuple[float, float | None] = (0.0, None)
        self.metrics.build_in(Counter, "process.micros", lambda: int(self.process_seconds() * 1e6))
        self.metrics.build_in(Counter, "process.inputs", lambda: self.acked + self.failed - self.ticks)

    def work(self, frames: list[Any]) -> None:
        self._announce_extension()
        # Timed by the read and not by the tuple, which would cost more than the checks do.
        seconds, started = self._stopwatch[0], self.session.clock()
        self._stopwatch = (seconds, started)
        try:
            super().work(frames)
        finally:
            self._stopwatch = (seconds + self.session.clock() - started, None)

    def process_seconds(self) -> float:
        seconds, started = self._stopwatch
        return seconds if started is None else seconds + self.session.clock() - started

    def _announce_extension(self) -> None:
        seconds = self.bolt.extend_timeouts_for
        if seconds != self._extension:
            if seconds is not None and not (isinstance(seconds, int | float) and 0 <= seconds < math.inf):
                raise UsageError(f"extend_timeouts_for must be a number of seconds, not {seconds!r}.")
            self._extension = seconds
            if self._can_extend():
                self.outbox.send(frame(command="extend_timeouts", params=float(seconds or 0)))

    def _can_extend(self) -> bool:
        return self.host_offers(
            "reset_timeout", "reset_timeout and extend_timeouts_for cannot extend a timeout"
        )

    def reset_timeout(self, tup: Tuple | str) -> None:
        self.session.progress += 1
        tup_id = input_id(tup)
        if self._can_extend():
            with self._lock:
                self._anchoring += 1
                if tup_id in self.open:
                    self.outbox.frames.append(frame(command="reset_timeout", id=tup_id))
                self._anchoring -= 1
            self.outbox.flush()

    def handle(self, frames: list[Any]) -> None:
        try:
            self.feed(frames, self.bolt.process, settle_on_return=True)
        finally:
            CURRENT.set(None)

    def feed(self, frames: list[Any], process: Callable[[Tuple], object], settle_on_return: bool) -> None:
        """Opens each input and hands it to `process`. Runs for every tuple, so it avoids calls."""
        bolt, session, outbox, unsettled = self.bolt, self.session, self.outbox, self.open
        new, set_current, queue = tuple.__new__, CURRENT.set, outbox.frames.append
        source = stream = values_class = None
        for message in frames:
            try:
                if message["comp"] != source or message["stream"] != stream or values_class is None:
                    source, stream = message["comp"], message["stream"]
                    values_class = self._values_class(source, stream)
                    if stream == HEARTBEAT_STREAM:
                        values_class = None
                        self._on_heartbeat()
                        continue
                tup_id = message["id"]
                tup = new(
                    Tuple, (tup_id, source, stream, message["task"], new(values_class, message["tuple"]))
                )
                unsettled[tup_id] = quoted = quote(tup_id)
            except (KeyError, TypeError):
                raise unexpected(message, "a tuple with id, comp, stream, task and tuple") from None
            session.progress += 1
            if stream == TICK_STREAM:
                self._on_tick(tup)
                continue
            if self._has_outputs:
                set_current(() if not bolt.auto_anchor else tup_id if self.default_fields else (tup_id,))
            try:
                if (result := process(tup)) is not None:
                    check_result(result)
            except BaseException as error:
                self.on_exception(as_exception(error), [tup])
                continue
            finally:
                if session.stopping:  # The handler may have swallowed Shutdown, with its work unfinished.
                    raise Shutdown
            if settle_on_return and bolt.auto_ack and unsettled.pop(tup_id, None) is not None:
                if self._anchoring:
                    self._await_anchoring()
                self.acked += 1
                queue(f'{{"command":"ack","id":{quoted}}}\nend\n')
                if outbox.needs_attention:
                    outbox.attend()

    def _values_class(self, source: str, stream: str) -> type[tuple[Any, ...]]:
        if (known := self._values_classes.get((source, stream))) is None:
            fields = self.session.handshake.context.input_fields(source, stream)
            known = self._values_classes[source, stream] = values_type(fields) if fields else tuple
        return known

    def _await_anchoring(self) -> None:
        with self._lock:
            pass

    def _on_tick(self, tick: Tuple) -> None:
        CURRENT.set((tick.id,) if self.bolt.auto_anchor else ())
        try:
            self.bolt.process_tick(tick)
        except BaseException as error:
            self.on_exception(as_exception(error), [tick])
        self.settle(tick, "ack")
        self.ticks += 1

    def _on_heartbeat(self) -> None:
        self.outbox.send(SYNC)
        with self._lock:
            oldest = next(iter(self.open), None)
        now = self.session.clock()
        if oldest is None or oldest != self._oldest[0]:
            self._oldest = (oldest, now)
        patience = 2 * self.session.handshake.message_timeout + (self._extension or 0)
        if now - self._oldest[1] > patience or len(self.open) > MANY_OPEN_INPUTS:
            self.session.reporter.warn_once(
                f"{type(self.bolt).__name__} leaves inputs unsettled. Ack or fail every input: "
                "the worker keeps each in memory until then, even after it has timed out."
            )

    def on_exception(self, error: Exception, inputs: Sequence[Tuple]) -> None:
        asked_to_fail = isinstance(error, FailTuple)
        if asked_to_fail or self.bolt.auto_fail:
            for tup in inputs:
                self.settle(tup, "fail")
        if not asked_to_fail:
            self.survive(error, inputs[0] if len(inputs) == 1 else None)

    def settle(self, tup: Tuple | str, verdict: str) -> None:
        with self._lock:
            quoted = self.open.pop(input_id(tup), None)
        if quoted:
            if verdict == "ack":
                self.acked += 1
            else:
                self.failed += 1
            self.outbox.send(f'{{"command":"{verdict}","id":{quoted}}}{END}')

    def emit(
        self,
        values: Sequence[Any],
        stream: str | None,
        anchors: Iterable[Tuple | str] | None,
        direct_task: int | None,
        need_task_ids: bool,
    ) -> list[int] | None:
        route = self.routes[stream, direct_task]
        encoded = route.encode(values)
        ids = self._anchor_ids(anchors)
        with self._lock:
            self._anchoring += 1
            try:
                quoted = ",".join([self.open[each] for each in ids])
                reply = self.queue_emit(route, f'"anchors":[{quoted}],', encoded, need_task_ids)
            except KeyError as missing:
                raise self.stale(missing.args[0]) from None
            finally:
                self._anchoring -= 1
        return self.finish_emit(reply)

    def _anchor_ids(self, anchors: Iterable[Tuple | str] | None) -> Sequence[str]:
        if isinstance(anchors, Tuple | str):
            return [input_id(anchors)]
        if anchors is not None:
            return [input_id(anchor) for anchor in anchors]
        current = CURRENT.get()
        if current is None and self.bolt.auto_anchor and threading.get_ident() != self.session.loop_thread:
            self.session.reporter.warn_once(
                "An emit from another thread has no input to anchor to, so it is not tracked. "
                "Pass anchors=[tup], or anchors=[] if that is what you want."
            )
        return [current] if isinstance(current, str) else current or ()

    @staticmethod
    def stale(tup_id: object) -> UsageError:
        return UsageError(
            f"Cannot anchor to the input {tup_id!r}: it is already acked or failed. "
            "Emit first, or set auto_ack = False and ack it later."
        )

    def status(self) -> dict[str, Any]:
        unsettled = len(self.open)
        # Without ticks, which would make an idle bolt look busy for ever.
        acked = max(0, self.acked - self.ticks)
        received = acked + self.failed + unsettled
        return {
            **super().status(),
            "acked": acked,
            "received": received,
            "open": unsettled,
            "finished": False,
        }


def input_id(tup: Any) -> str:
    tup_id: str = getattr(tup, "id", tup)
    if not isinstance(tup_id, str):
        raise UsageError(f"Expected an input tuple or its id, not {tup!r:.100}.")
    return tup_id
