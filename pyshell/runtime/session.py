"""One task's conversation with its host. The test kit passes in other pipes and another clock."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from pyshell.protocol.handshake import Handshake
from pyshell.runtime.inbox import Inbox
from pyshell.runtime.outbox import Outbox
from pyshell.runtime.reporter import Reporter


class Shutdown(BaseException):
    """Unwinds a handler on SIGTERM; `except Exception` does not stop it."""


class Session:
    def __init__(
        self,
        handshake: Handshake,
        inbox: Inbox,
        outbox: Outbox,
        clock: Callable[[], float],
        *,
        epoch: float = 0.0,
        launched: bool = False,
        reraise: bool = False,
    ) -> None:
        self.handshake = handshake
        self.inbox = inbox
        self.outbox = outbox
        self.clock = clock
        # The Unix time at which the clock read zero.
        self.epoch = epoch
        self.reporter = Reporter(outbox, clock)
        # Whether our launcher started the process, so that no Java of the user's wraps it.
        self.launched = launched
        # Whether a handler's exception leaves the loop, whatever `exit_on_exception` says.
        self.reraise = reraise
        self.loop_thread = threading.get_ident()
        self.stopping = False
        # For the watchdog: a session that is busy and makes no progress has stalled.
        self.busy = True
        self.progress = 0


class Loop(ABC):
    """Feeds a component from its session."""

    kind: str

    def __init__(self, session: Session) -> None:
        self.session = session
        self.outbox = session.outbox
        self.emitted = self.acked = self.failed = 0

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def handle(self, frames: list[Any]) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def send_metrics(self) -> None:
        """Called from another thread, and never waits."""

    def wake_at(self) -> float | None:
        """When `wake` is due, by the session's clock, even if no input comes."""
        return None

    def wake(self) -> None:  # noqa: B027
        """Does the work that `wake_at` announced."""

    def status(self) -> dict[str, Any]:
        """Totals for `pyshell run`. Called from another thread."""
        return {"emitted": self.emitted, "acked": self.acked, "failed": self.failed}

    def step(self) -> None:
        """Writes all output, waits for input or a timer, and handles what came."""
        session = self.session
        self.outbox.flush()
        due = self.wake_at()
        session.busy = False
        frames = session.inbox.receive(None if due is None else max(0.0, due - session.clock()))
        session.busy = True
        self.work(frames)
        if session.stopping:
            raise Shutdown

    def work(self, frames: list[Any]) -> None:
        self.handle(frames)
        due = self.wake_at()
        if due is not None and due <= self.session.clock():
            self.session.progress += 1
            self.wake()
