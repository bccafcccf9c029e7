"""One local run, from the build to the last process's end."""

import json
import os
import re
import selectors
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from pyshell.deploy.jar import BuildOptions, build_jar, jar_project_files
from pyshell.deploy.local.cluster import LOCAL_DEFAULTS, grace_seconds, start_cluster
from pyshell.deploy.local.tasks import Counts, Tasks
from pyshell.deploy.local.workspace import Workspace
from pyshell.topology import ShellComponent, Topology

_LAUNCHER = "pyshell.local.LocalRun"
_SHELL_LOG = re.compile(r"ShellLog pid:\d+, name:(.*)", re.DOTALL)
_SHELL_ERROR = "Shell Process Exception: "
_LONGEST_SOCKET_PATH = 100


class Observer(Protocol):
    def starting(self, name: str) -> None: ...

    def output(self, text: str) -> None:
        """A line that a component printed."""

    def log(self, source: str, level: str, text: str) -> None: ...

    def counts(self, rows: list[Counts]) -> None: ...


def run_locally(
    file: Path,
    args: Sequence[str],
    topology: Topology,
    options: BuildOptions,
    overrides: Mapping[str, Any],
    observer: Observer,
    *,
    seconds: float | None = None,
    verbose: bool = False,
) -> int:
    """Returns the command's exit status."""
    config = {**LOCAL_DEFAULTS, **topology.storm_config(overrides)}
    workspace = Workspace(Path.cwd(), jar_project_files(file, options), args)
    folder = Path(tempfile.mkdtemp(prefix="pyshell-run-"))
    jar = folder / "topology.jar"
    try:
        build_jar(file, workspace.args, jar, options, workspace.project, workspace.links)
        with ExitStack() as stack:
            listener, path = stack.enter_context(_listening(folder))
            java = start_cluster(
                topology, config, jar, path, stock_hosts=options.stock_hosts, verbose=verbose
            )
            observer.starting(topology.name)
            return _Run(topology, config, java, listener, observer, verbose).watch(seconds)
    finally:
        kept = [
            path
            for resources in folder.glob("*/supervisor/stormdist/*/resources")
            for path in workspace.keep_written_files(resources, jar)
        ]
        shutil.rmtree(folder, ignore_errors=True)
        if kept:
            names = ", ".join(os.path.relpath(path) for path in kept[:10]) + (
                " and more" if kept[10:] else ""
            )
            observer.log(
                "pyshell", "info", f"Kept what the components wrote in their working folder: {names}"
            )


@contextmanager
def _listening(folder: Path) -> Iterator[tuple[socket.socket, Path]]:
    short = folder if len(os.fsencode(folder)) + 20 < _LONGEST_SOCKET_PATH else Path("/tmp")
    with tempfile.TemporaryDirectory(dir=short) as private, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{private}/events")
        listener.listen(socket.SOMAXCONN)
        yield listener, Path(private, "events")


@dataclass
class _Process:
    """A Python process, as its events describe it."""

    connection: socket.socket
    component: str = ""
    task: int = 0
    pid: int = 0
    accounted_for: bool = False
    dump: list[str] = field(default_factory=list)


@dataclass
class _Lines:
    on_line: Callable[[str], None]
    on_end: Callable[[], None]
    rest: bytes = b""


class _Run:
    def __init__(
        self,
        topology: Topology,
        config: Mapping[str, Any],
        java: subprocess.Popen[bytes],
        listener: socket.socket,
        observer: Observer,
        verbose: bool,
    ) -> None:
        self._topology, self._java, self._listener = topology, java, listener
        self._observer, self._verbose = observer, verbose
        self._tasks = Tasks(topology, config)
        self._restarts = bool(config["pyshell.max.restarts"])
        self._grace = grace_seconds(config) + 2
        self._selector = selectors.DefaultSelector()
        self._groups = {java.pid}
        self._worker_up = False
        self._deadline: float | None = None  # Set once the run is stopping.
        self._ending = ""
        self._status = 0
        self._signals: list[int] = []
        self._python_errors: deque[str] = deque(maxlen=1000)
        self._storm_errors: deque[str] = deque(maxlen=3)

    def watch(self, seconds: float | None) -> int:
        assert self._java.stdout is not None
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        handlers = {
            number: signal.signal(number, lambda number, stack: self._signals.append(number))
            for number in numbers
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT  # As under nohup.
        }
        try:
            self._selector.register(self._listener, selectors.EVENT_READ)
            self._selector.register(
                self._java.stdout, selectors.EVENT_READ, _Lines(self._on_java, lambda: None)
            )
            self._pump(seconds)
        finally:
            self._end_processes()
            for number, handler in handlers.items():
                signal.signal(number, handler)
        self._observer.counts(self._tasks.counts())
        self._observer.log("pyshell", "error" if self._status == 1 else "info", self._ending)
        return self._status

    def _pump(self, seconds: float | None) -> None:
        started_at = None
        while True:
            exited = self._java.poll() is not None
            ready = [key for key, _ in self._selector.select(0.02 if self._deadline else 0.1)]
            # Python's own account of a failure comes before Storm's.
            for key in sorted(ready, key=lambda key: key.fileobj is self._java.stdout):
                self._read(key)
            now = time.monotonic()
            if exited and not any(
                key.fileobj is self._java.stdout and key.fd in self._selector.get_map() for key in ready
            ):
                self._on_java_exit()
                if not any(
                    isinstance(key.fileobj, socket.socket) and key.data
                    for key in self._selector.get_map().values()
                ):
                    return
            if self._deadline is not None:
                if now > self._deadline or len(self._signals) > 1:
                    return
            elif self._signals:
                interrupted = self._signals[0] == signal.SIGINT
                self._status = self._status or (0 if interrupted else 128 + self._signals[0])
                self._stop(
                    f"Stopped by {'Ctrl-C' if interrupted else signal.Signals(self._signals[0]).name}."
                )
            elif self._worker_up and self._tasks.all_started:
                started_at = started_at or now
                self._observer.counts(self._tasks.counts())
                if self._tasks.done(now):
                    self._stop("Every source has finished.")
                elif seconds is not None and now - started_at >= seconds:
                    self._stop(f"Stopped after {seconds:g} s.")

    def _read(self, key: selectors.SelectorKey) -> None:
        if key.fileobj is self._listener:
            process = _Process(self._listener.accept()[0])
            lines = _Lines(lambda line: self._on_event(process, line), lambda: self._on_process_end(process))
            self._selector.register(process.connection, selectors.EVENT_READ, lines)
            return
        lines, data = key.data, os.read(key.fd, 2**18)
        *whole, lines.rest = (lines.rest + data).split(b"\n")
        for line in whole if data else filter(None, [lines.rest]):
            lines.on_line(line.decode(errors="replace"))
        if not data:
            self._selector.unregister(key.fileobj)
            lines.on_end()

    def _on_event(self, process: _Process, line: str) -> None:
        event = _parsed(line, '{"event":')
        if event is None:
            process.dump.append(line)
        elif event["event"] == "start":
            process.component, process.task, process.pid = event["component"], event["task"], event["pid"]
            self._groups.add(process.pid)
            self._tasks.start(process.component, process.task)
        elif event["event"] == "status":
            self._tasks.report(process.component, process.task, event, time.monotonic())
        elif event["event"] == "output":
            self._observer.output(event["text"])
        elif event["event"] == "closed":
            process.accounted_for = True
        elif event["event"] == "log":
            self._observer.log(process.component, event["level"], event["text"])
        elif event["event"] in ("error", "crash"):
            self._python_errors.append(_opening(event["text"]))
            self._observer.log(process.component, "error", event["text"])
            if event["event"] == "crash":
                process.accounted_for = True
                self._on_crash(f"{process.component!r} crashed.")

    def _on_process_end(self, process: _Process) -> None:
        process.connection.close()
        if process.dump:
            self._observer.log(process.component, "error", "\n".join(process.dump))
        if not process.pid:
            return
        self._tasks.lose(process.component, process.task)
        if not process.accounted_for:
            when = (
                "did not close in time" if self._deadline else "died: it was killed, or it crashed or exited"
            )
            self._on_crash(f"The process of {process.component!r} {when}.")
        if self._deadline is None:  # Its children, before its id can pass to another process.
            self._groups.discard(process.pid)
            _kill_group(process.pid)

    def _on_crash(self, text: str) -> None:
        if self._restarts and self._deadline is None:
            self._observer.log("pyshell", "warn", text)
        else:
            self._fail(text)

    def _on_java(self, line: str) -> None:
        record = _parsed(line, '{"logger":')
        if record is None:
            return self._observer.log("java", "info", line)
        logger, level, text = record["logger"], record["level"].lower(), record["text"].rstrip()
        if logger == _LAUNCHER and level == "info":
            self._worker_up = True
            return self._tasks.report_queues(int(text))
        if self._verbose:
            self._observer.log(logger.rpartition(".")[2], level, text)
        elif shell := _SHELL_LOG.match(text):
            for node in self._topology.nodes.values():
                if isinstance(node.component, ShellComponent) and shell[1].startswith(f"{node.name} "):
                    self._observer.log(node.name, level, shell[1].removeprefix(f"{node.name} "))
        elif not logger.startswith(("org.apache.", "pyshell.", "com.codahale.", *self._topology.nodes)):
            self._observer.log(logger.rpartition(".")[2], level, text)
        # Even a clean shutdown makes Storm log errors.
        if level == "error" and self._deadline is None and not _SHELL_LOG.match(text):
            self._on_storm_error(logger, text)

    def _on_storm_error(self, logger: str, text: str) -> None:
        cause = _without_frames(text.removeprefix("Error\n"))
        if logger.endswith(".ReportError"):
            if _SHELL_ERROR in cause.partition("\n")[0]:  # A component's own report, which it survives.
                report = cause.partition(_SHELL_ERROR)[2]
                if _opening(report) not in self._python_errors:
                    self._observer.log("shell", "error", report)
                return
            self._observer.log("storm", "error", cause)
            self._storm_errors.clear()
            if not (self._restarts and "pyshell.hosts" in cause.partition("\n")[0]):
                self._status, self._ending = 1, "Storm reported an error."
        elif logger == _LAUNCHER or logger.endswith(".Thrift") or text.startswith("Halting process"):
            self._storm_errors.append(cause)
            self._show_storm_errors()
            self._fail("Storm halted the topology.")
        else:
            self._storm_errors.append(cause)

    def _show_storm_errors(self) -> None:
        while self._storm_errors:
            self._observer.log("storm", "error", self._storm_errors.popleft())

    def _on_java_exit(self) -> None:
        if self._deadline is None:
            self._show_storm_errors()
            code = self._java.returncode
            self._fail(
                f"Storm's JVM {f'was killed by signal {-code}' if code < 0 else f'exited with status {code}'}."
            )

    def _fail(self, text: str) -> None:
        self._stop(text)
        if self._status != 1:
            self._status, self._ending = 1, text

    def _stop(self, why: str) -> None:
        assert self._java.stdin is not None
        if self._deadline is None:
            self._deadline = time.monotonic() + self._grace
            self._ending = self._ending or why
            self._java.stdin.close()

    def _end_processes(self) -> None:
        if self._deadline is None:  # We failed ourselves, and the components still get to close.
            self._stop("")
            with suppress(subprocess.TimeoutExpired):
                self._java.wait(self._grace)
        for group in self._groups:
            _kill_group(group)
        self._java.wait()
        self._selector.close()


def _parsed(line: str, opening: str) -> dict[str, Any] | None:
    """None for a line that something else wrote, or that its writer's death cut short."""
    with suppress(ValueError):
        return dict(json.loads(line)) if line.startswith(opening) else None
    return None


def _opening(text: str) -> str:
    return text.partition("\n")[0].rstrip()[:200]


def _without_frames(text: str) -> str:
    """A Java stack trace without the frames that lie in Storm, the JDK or our own code."""
    noise = r"\tat (org\.apache\.|java\.|jdk\.|pyshell\.|com\.esotericsoftware\.)|\t\.\.\. \d+ more"
    return "\n".join(line for line in text.splitlines() if not re.match(noise, line))


def _kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
