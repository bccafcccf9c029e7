"""The bolt, as users subclass it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from pyshell.components.bolt_loop import CURRENT, BoltLoop
from pyshell.components.component import Component
from pyshell.protocol.frames import EMIT
from pyshell.protocol.tuples import TICK_STREAM, Tuple
from pyshell.protocol.values import encode_values
from pyshell.runtime.session import Session

_current = CURRENT.get
_ANCHORED_EMIT = EMIT + '"anchors":['


class Bolt(Component):
    """With the three `auto_` settings on, Storm's basic bolt; with them off, its rich bolt."""

    auto_anchor = True
    auto_ack = True
    auto_fail = True
    # For how many seconds our host keeps an unsettled input from timing out.
    extend_timeouts_for: float | None = None

    _storm: BoltLoop

    def process(self, tup: Tuple) -> Any:
        """Handles one input. Returning acks it, and an exception fails it."""
        raise NotImplementedError(f"{type(self).__name__} must define process(self, tup).")

    def process_tick(self, tup: Tuple) -> Any:
        """Handles a tick. Ticks are always acked for you."""

    def emit(
        self,
        tup: Sequence[Any],
        stream: str | None = None,
        anchors: Iterable[Tuple | str] | None = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
    ) -> list[int] | None:
        """Emits a list of values, anchored to the input in work unless `anchors` says otherwise."""
        loop = self._storm
        anchor = _current()
        if (
            stream is None
            and anchors is None
            and direct_task is None
            and type(anchor) is str
            and not need_task_ids
        ):
            encoded = encode_values(tup, loop.default_fields)
            outbox = loop.outbox
            try:
                # Needs no lock: see rule 2 in bolt_loop.
                outbox.frames.append(f'{_ANCHORED_EMIT}{loop.open[anchor]}],"tuple":{encoded}}}\nend\n')
            except KeyError:
                raise loop.stale(anchor) from None
            loop.emitted += 1
            if outbox.needs_attention:
                outbox.attend()
            return None
        return loop.emit(tup, stream, anchors, direct_task, need_task_ids)

    def ack(self, tup: Tuple | str) -> None:
        """Acks an input, unless it is settled already."""
        self._storm.settle(tup, "ack")

    def fail(self, tup: Tuple | str) -> None:
        """Fails an input, unless it is settled already."""
        self._storm.settle(tup, "fail")

    def reset_timeout(self, tup: Tuple | str) -> None:
        """Restarts the message timeout of an unsettled input's tree, and the stall limit."""
        self._storm.reset_timeout(tup)

    @staticmethod
    def is_tick(tup: Tuple) -> bool:
        return tup.stream == TICK_STREAM

    def _inputs_needed(self) -> float:
        """How many inputs a task should get before it acks any."""
        return 0

    def _make_loop(self, session: Session) -> BoltLoop:
        return BoltLoop(self, session)
