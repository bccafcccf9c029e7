"""The spout, as users subclass it, and the loop that feeds it."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any

from pyshell.components.component import Component, ComponentLoop
from pyshell.protocol.frames import SYNC, unexpected
from pyshell.protocol.routes import Route
from pyshell.runtime.session import Session, Shutdown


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
        loop = self._storm
        route = loop.routes[stream, direct_task]
        return loop.emit(route, route.encode(tup), tup_id, need_task_ids)

    def _make_loop(self, session: Session) -> SpoutLoop:
        return SpoutLoop(self, session)


class SpoutLoop(ComponentLoop):
    """Storm sees only serial numbers, so the user's ids need not survive JSON, nor be unique."""

    kind = "spout"

    def __init__(self, spout: Spout, session: Session) -> None:
        super().__init__(spout, session)
        self.spout = spout
        self.active = False
        self.in_flight: dict[str, Any] = {}
        self._serials = itertools.count(1)
        self._has_ackers = session.handshake.has_ackers
        self._own_acks: deque[str] = deque()

    def handle(self, frames: list[Any]) -> None:
        session, in_flight, end_turn = self.session, self.in_flight, self.outbox.frames.append
        for frame in frames:
            session.progress += 1
            try:
                command = frame["command"]
                token = in_flight.pop(frame["id"], None) if command in ("ack", "fail") else None
            except (KeyError, TypeError):
                raise unexpected(frame, "a spout command") from None
            if command == "ack":
                if token is not None:
                    self.on_ack(token)
            elif command == "next":
                self.on_next()
            elif command == "fail":
                if token is not None:
                    self.on_fail(token)
            elif command in ("activate", "deactivate"):
                self.active = command == "activate"
                self.call(getattr(self.spout, command))
            else:
                raise unexpected(frame, "a spout command")
            if self._own_acks:
                for _ in range(len(self._own_acks)):
                    self.on_ack(in_flight.pop(self._own_acks.popleft()))
            if session.stopping:
                raise Shutdown
            end_turn(SYNC)

    def on_next(self) -> None:
        self.call(self.spout.next_tuple)

    def on_ack(self, token: Any) -> None:
        self.acked += 1
        self.call(self.spout.ack, token)

    def on_fail(self, token: Any) -> None:
        self.failed += 1
        self.call(self.spout.fail, token)

    def emit(
        self, route: Route, encoded: str, tup_id: Hashable | None, need_task_ids: bool
    ) -> list[int] | None:
        return self.send(route, encoded, tup_id, need_task_ids)

    def send(self, route: Route, encoded: str, token: object, need_task_ids: bool) -> list[int] | None:
        """Sends an emit; `token`, if there is one, comes back in `on_ack` or `on_fail`."""
        tracking = ""
        if token is not None:
            serial = str(next(self._serials))
            self.in_flight[serial] = token
            if self._has_ackers and not route.unheard:
                tracking = f'"id":"{serial}",'
            else:
                # Storm would ack from inside the emit, in the middle of our turn, and could deadlock.
                self._own_acks.append(serial)
                if not self._has_ackers:
                    self.session.reporter.warn_once(
                        "topology.acker.executors is 0, so every message counts as acked and retries are off."
                    )
        if need_task_ids:
            return self.finish_emit(self.queue_emit(route, tracking, encoded, need_task_ids))
        self.emitted += 1
        self.outbox.send(route.frame(tracking, encoded))
        return None

    def status(self) -> dict[str, Any]:
        return {**super().status(), "received": 0, "open": len(self.in_flight), "finished": False}
