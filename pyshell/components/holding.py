"""What batches and windows share: inputs that stay unsettled after `process`, and are handled together."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pyshell.components.bolt_loop import CURRENT, BoltLoop
from pyshell.components.hooks import as_exception, check_result
from pyshell.errors import UsageError
from pyshell.protocol.tuples import Tuple
from pyshell.runtime.session import Shutdown

MAX_PENDING_KEY = "topology.max.spout.pending"


class HoldingLoop(BoltLoop):
    _last_held: Tuple | None = None

    def handle(self, frames: list[Any]) -> None:
        try:
            self.feed(frames, self._accept, settle_on_return=False)
        finally:
            CURRENT.set(None)

    def _accept(self, tup: Tuple) -> None:
        check_result(self.bolt.process(tup))
        # An override of `process` has filtered it out.
        if self._last_held is None or self._last_held.id != tup.id:
            self.release([tup])

    def hold(self, tup: Tuple) -> None:
        self._last_held = tup

    def work_on(self, inputs: Sequence[Tuple], handler: Callable[..., object], *arguments: object) -> bool:
        """Calls the handler with its emits anchored to `inputs`, and says whether it returned."""
        self.session.progress += 1
        outer = CURRENT.set([tup.id for tup in inputs] if self.bolt.auto_anchor else ())
        try:
            check_result(handler(*arguments))
        except BaseException as error:
            self.on_exception(as_exception(error), inputs)
            return False
        finally:
            CURRENT.reset(outer)
            if self.session.stopping:  # The handler may have swallowed Shutdown, with its work unfinished.
                raise Shutdown
        return True

    def release(self, inputs: Iterable[Tuple]) -> None:
        if self.bolt.auto_ack:
            for tup in inputs:
                self.settle(tup, "ack")

    def _anchor_ids(self, anchors: Iterable[Tuple | str] | None) -> Sequence[str]:
        ids = super()._anchor_ids(anchors)
        if anchors is not None:
            return ids
        # A handler may fail one bad input, and go on with the others.
        return [each for each in ids if each in self.open] or ids

    def check_pending(self, setting: str, needed: int) -> None:
        """Only warns, since one message may become many tuples."""
        handshake = self.session.handshake
        allowed, context = handshake.number(MAX_PENDING_KEY, math.inf), handshake.context
        # The handshake does not say which tasks are spouts, so the senders stand in for them.
        senders = sum(len(context.tasks(source)) for source in context.get("source->stream->fields", ()))
        tasks = len(context.tasks())
        sharing = max(1, tasks / max(1, senders))
        if handshake.has_ackers and needed * sharing > allowed:
            each = f" in each of {tasks} tasks" if sharing > 1 else ""
            self.session.reporter.warn_once(
                f"{type(self.bolt).__name__}.{setting} is {needed}{each}, but a spout task stops at "
                f"{allowed:g} unacked messages, so it may never be reached: raise {MAX_PENDING_KEY}."
            )


def time_allowed(loop: BoltLoop) -> float:
    """How long an input may stay unsettled before its message times out."""
    handshake = loop.session.handshake
    if not handshake.has_ackers or handshake.conf.get("topology.enable.message.timeouts") is False:
        return math.inf
    extension = loop.bolt.extend_timeouts_for if "reset_timeout" in handshake.features else 0
    return max(handshake.message_timeout, extension or 0)


def outlasts_timeout(loop: BoltLoop, settings: str, seconds: float) -> str:
    return (
        f"{type(loop.bolt).__name__} holds a tuple for up to {seconds:g} s ({settings}), but its message "
        f"times out after {time_allowed(loop):g} s and is replayed: raise topology.message.timeout.secs"
        f"{' or extend_timeouts_for' if 'reset_timeout' in loop.session.handshake.features else ''}."
    )


def check_positive(owner: object, setting: str, whole: bool = False) -> None:
    """Refuses a setting that is neither None nor above 0."""
    value = getattr(owner, setting)
    if value is not None and not (isinstance(value, int if whole else int | float) and value > 0):
        kind = "a whole number" if whole else "a number of seconds"
        raise UsageError(f"{type(owner).__name__}.{setting} must be {kind} above 0, not {value!r}.")
