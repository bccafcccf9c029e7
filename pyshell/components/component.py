"""What spouts and bolts have in common."""

from __future__ import annotations

import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from pyshell.components.hooks import as_exception, check_hooks
from pyshell.components.metrics import Counter, Gauge, MetricT, Registry, Timer
from pyshell.components.raw import send_raw
from pyshell.components.streams import Stream, declared_streams
from pyshell.errors import StormWentAwayError, UsageError
from pyshell.protocol.frames import END, frame
from pyshell.protocol.handshake import Context
from pyshell.protocol.routes import Route, Routes
from pyshell.protocol.tuples import HEARTBEAT_STREAM, Tuple
from pyshell.protocol.values import encode_values
from pyshell.runtime.process import serve
from pyshell.runtime.session import Loop, Session

SHELL_METRICS_KEY = "pyshell.shell.metrics"


class _NotRunning:
    """Stands in for the loop until the handshake, so that an early call gets a clear error."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise UsageError(
            "This component is not running yet: do this in initialize() or later, "
            "and drive it with pyshell.testing in tests."
        )


class Component:
    outputs: Sequence[str | Stream] = ()
    exit_on_exception = False

    # Set before `initialize`.
    storm_conf: dict[str, Any]
    context: Context
    topology_name: str
    component_name: str
    task_id: int
    debug: bool
    pid: int
    logger: logging.Logger
    serializer: Any  # What pystorm code passes to StormHandler.

    if TYPE_CHECKING:
        _storm: ComponentLoop
    else:
        _storm = _NotRunning()

    def __init__(
        self,
        input_stream: object = None,
        output_stream: object = None,
        rdb_signal: object = None,
        serializer: str = "json",
    ) -> None:
        """Takes pystorm's arguments. A subclass need not call it."""
        if serializer != "json":
            raise UsageError(f"pyshell speaks only JSON: take out serializer={serializer!r}.")
        for stream in (input_stream, output_stream):
            if stream not in (None, sys.stdin, sys.stdout):
                raise UsageError(
                    f"{type(self).__name__} cannot take {stream!r:.50} as a stream: give it an __init__ for "
                    "arguments of its own, and drive it with pyshell.testing in tests."
                )
        super().__init__()

    # Hooks return Any, so that type checkers let an AsyncBolt's be `async def`.
    def initialize(self, storm_conf: dict[str, Any], context: Context) -> Any:
        """Runs once in the worker, before any input. Open files and connections here."""

    def close(self) -> Any:
        """Runs when Storm stops the component, within a grace period of a few seconds."""

    def run(self) -> NoReturn:
        """Serves this component on stdin and stdout, under any ShellSpout or ShellBolt."""
        serve(lambda component_id: self)

    def log(self, message: object, level: str | None = None) -> None:
        """Writes to the worker's log, at trace, debug, info (the default), warn or error."""
        self._storm.session.reporter.log(str(message), level or "info")

    def raise_exception(self, exception: BaseException, tup: Tuple | None = None) -> None:
        """Reports an exception to Storm's errors, and carries on."""
        self._storm.report(exception, tup)

    def declare_counter(self, name: str) -> Counter:
        """A counter in Storm's metrics. The same name gives the same counter."""
        return self._storm.declare(Counter, name)

    def declare_gauge(self, name: str) -> Gauge:
        """A gauge in Storm's metrics, which shows the value that was set last."""
        return self._storm.declare(Gauge, name)

    def declare_timer(self, name: str) -> Timer:
        """A timer in Storm's metrics, with rates and percentiles."""
        return self._storm.declare(Timer, name)

    def report_metric(self, name: str, value: Any) -> None:
        """Updates a shell metric that Java registered."""
        session = self._storm.session
        if not isinstance(name, str) or not name:
            raise UsageError(f"A metric needs a name, not {name!r}.")
        listed = session.handshake.conf.get(SHELL_METRICS_KEY)
        if (session.launched or listed is not None) and name not in (listed or ()):
            session.reporter.warn_once(
                f"report_metric({name!r}) is dropped: a name that Java has not registered halts the worker. "
                f"If Java has, list it in {SHELL_METRICS_KEY}."
            )
            return
        head = frame(command="metrics", name=name).removesuffix("}" + END)
        session.outbox.send(f'{head},"params":{encode_values([value], [name])[1:-1]}}}{END}')

    def send_message(self, message: dict[str, Any]) -> None:
        """Sends a multilang frame that was written by hand, with the same checks as the other methods."""
        if (tasks := send_raw(self, message)) is not None:
            self._storm.unread_task_ids.append(tasks)

    def read_task_ids(self) -> list[int]:
        """Storm's reply to an emit that `send_message` sent."""
        if not self._storm.unread_task_ids:
            raise UsageError("No emit is waiting for its task ids: use emit(..., need_task_ids=True).")
        return self._storm.unread_task_ids.popleft()

    @staticmethod
    def is_heartbeat(tup: Tuple) -> bool:
        return tup.stream == HEARTBEAT_STREAM

    def _attach(self, session: Session) -> ComponentLoop:
        conf, context = session.handshake.conf, session.handshake.context
        provided = {
            "storm_conf": conf,
            "context": context,
            "topology_name": conf.get("topology.name", ""),
            "component_name": context.component_id,
            "task_id": context.task_id,
            "debug": bool(conf.get("topology.debug")),
            "pid": os.getpid(),
            "serializer": session.reporter,
            "logger": logging.getLogger(f"pyshell.component.{context.component_id}"),
        }
        for name, value in provided.items():
            if not hasattr(self, name):  # An attribute of the user's keeps its value.
                setattr(self, name, value)
        self._storm = self._make_loop(session)
        return self._storm

    def _make_loop(self, session: Session) -> ComponentLoop:
        raise UsageError(f"{type(self).__name__} must subclass Bolt or Spout.")


class ComponentLoop(Loop):
    def __init__(self, component: Component, session: Session) -> None:
        super().__init__(session)
        self.component = component
        # Bounded, since a script may never read them.
        self.unread_task_ids: deque[list[int]] = deque(maxlen=10_000)
        declared = {name: stream.fields for name, stream in declared_streams(component).items()}
        self.routes = Routes(session.handshake.context, declared)

        self.metrics = Registry(session.clock)
        if session.handshake.number("pyshell.max.restarts", 0):
            self.host_offers("restart", "pyshell.max.restarts has no effect: a crash halts the worker")

    def host_offers(self, feature: str, otherwise: str) -> bool:
        offered = feature in self.session.handshake.features
        if not offered:
            self.session.reporter.warn_once(f"Under Storm's stock hosts, {otherwise}.")
        return offered

    def declare(self, kind: type[MetricT], name: str) -> MetricT:
        self.host_offers("metrics", "metrics declared in Python do not reach Storm")
        return self.metrics.declare(kind, name)

    def send_metrics(self) -> None:
        if "metrics" in self.session.handshake.features and (updates := self.metrics.updates()):
            self.outbox.post(frame(command="update_metrics", params=updates))

    def status(self) -> dict[str, Any]:
        return {**super().status(), "metrics": self.metrics.summary()}

    def start(self) -> None:
        check_hooks(self.component, awaited=False)
        self.component.initialize(self.session.handshake.conf, self.session.handshake.context)

    def stop(self) -> None:
        self.component.close()

    def call(self, handler: Callable[..., object], *arguments: object) -> None:
        try:
            handler(*arguments)
        except BaseException as error:
            self.survive(as_exception(error))

    def is_fatal(self, error: Exception) -> bool:
        return (
            self.session.reraise or self.component.exit_on_exception or isinstance(error, StormWentAwayError)
        )

    def survive(self, error: Exception, subject: object = None) -> None:
        """Reports a handler's exception, unless it is to end the process."""
        if self.is_fatal(error):
            raise error
        self.report(error, subject)

    def report(self, error: BaseException, subject: object = None) -> None:
        during = "" if subject is None else f" on {subject!r:.500}"
        self.session.reporter.error(
            f"{type(self.component).__name__} raised {type(error).__name__}{during}", error
        )

    def queue_emit(
        self, route: Route, tracking: str, encoded: str, need_task_ids: bool
    ) -> list[list[int]] | None:
        """Queues an emit without waiting. Pass the result to `finish_emit` once no lock is held."""
        self.emitted += 1
        if need_task_ids and route.task is None:
            return self.session.inbox.ask(self.outbox, route.frame(tracking, encoded, ask_task_ids=True))
        self.outbox.frames.append(route.frame(tracking, encoded))
        # Storm never replies to a direct emit.
        return [[route.task]] if need_task_ids and route.task is not None else None

    def finish_emit(self, reply: list[list[int]] | None) -> list[int] | None:
        if reply is not None:
            return self.session.inbox.await_reply(self.outbox, reply)
        if self.outbox.needs_attention:
            self.outbox.attend()
        return None
