"""The spout, as users subclass it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from pyshell.components.component import Component
from pyshell.components.spouts.loop import SpoutLoop, SpoutPolicy
from pyshell.runtime.session import Session


class Spout(Component):
    _storm: SpoutLoop

    def next_tuple(self) -> None:
        """Emits what is ready, and returns: acks and fails wait while this runs."""
        raise NotImplementedError(f"{type(self).__name__} must define next_tuple(self).")

    def ack(self, tup_id: Any) -> None:
        """The message's whole tree was processed."""

    def fail(self, tup_id: Any) -> None:
        """A tuple in the message's tree failed or timed out."""

    def activate(self) -> None:
        """The topology was activated."""

    def deactivate(self) -> None:
        """The topology was deactivated: `next_tuple` rests, but acks and fails still come."""

    def emit(
        self,
        tup: Sequence[Any],
        tup_id: Hashable | None = None,
        stream: str | None = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
    ) -> list[int] | None:
        """Emits a list of values. With `tup_id`, Storm tracks it and `ack` or `fail` gets that id back."""
        return self._storm.emit(tup, stream, tup_id, direct_task, need_task_ids)

    def _make_policy(self, loop: SpoutLoop) -> SpoutPolicy:
        return SpoutPolicy(loop)

    def _make_loop(self, session: Session) -> SpoutLoop:
        return SpoutLoop(self, session, self._make_policy)
