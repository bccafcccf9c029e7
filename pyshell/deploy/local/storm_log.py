"""Reads the JVM's log for the few records that concern the user."""

import re
from collections import deque

from pyshell.deploy.local.observer import Observer
from pyshell.topology import ShellComponent, Topology

LAUNCHER = "pyshell.local.LocalRun"
FUNCTION_SERVER = "pyshell.local.FunctionServer"
_SHELL_LOG = re.compile(r"ShellLog pid:\d+, name:(.*)", re.DOTALL)
_SHELL_ERROR = "Shell Process Exception: "
_REFUSED_VALUE = "pyshell.hosts.JavaValues$Unfaithful: "
_FOREIGN_FRAME = re.compile(
    r"\tat (org\.apache\.|java\.|jdk\.|pyshell\.|com\.esotericsoftware\.)|\t\.\.\. \d+ "
)


class StormLog:
    def __init__(self, topology: Topology, observer: Observer, verbose: bool, restarts: bool) -> None:
        self.reported_error = False
        self.halted = False
        self.shells = {name for name, n in topology.nodes.items() if isinstance(n.component, ShellComponent)}
        self._nodes = topology.nodes
        self._observer, self._verbose, self._restarts = observer, verbose, restarts
        self._from_python: deque[str] = deque(maxlen=1000)
        self._last_errors: deque[str] = deque(maxlen=3)

    def expect(self, error: str) -> None:
        """Python has shown this error, and Storm is about to repeat it."""
        self._from_python.append(_opening(error))

    def show(self, logger: str, level: str, text: str) -> None:
        """Passes on what Java components and other shell components log. Python's logs come directly."""
        if self._verbose:
            self._observer.log(logger.rpartition(".")[2], level, text)
        elif shell := _SHELL_LOG.match(text):
            for name in self.shells:
                if shell[1].startswith(f"{name} "):
                    self._observer.log(name, level, shell[1].removeprefix(f"{name} "))
        elif logger not in self._nodes and not logger.startswith(
            ("org.apache.", "pyshell.", "com.codahale.")
        ):
            self._observer.log(logger.rpartition(".")[2], level, text)

    def judge_error(self, logger: str, text: str) -> None:
        lines = [line for line in text.removeprefix("Error\n").splitlines() if not _FOREIGN_FRAME.match(line)]
        cause = "\n".join(lines)
        if logger.endswith(".ReportError"):
            self._on_report(cause)
        elif logger.startswith(("org.apache.", "pyshell.")) and not _SHELL_LOG.match(text):
            self._last_errors.append(cause)
            # Storm only logs that it cannot build a Java object, and trips over the null much later.
            if logger in (LAUNCHER, "org.apache.storm.Thrift") or text.startswith("Halting process"):
                self.halted = True

    def show_last_errors(self) -> None:
        """Most that Storm logs as an error is harmless, but the last before its end are the cause."""
        while self._last_errors:
            self._observer.log("storm", "error", self._last_errors.popleft())

    def _on_report(self, cause: str) -> None:
        if _SHELL_ERROR in cause.partition("\n")[0]:  # A shell component's own report, which it survives.
            report = cause.partition(_SHELL_ERROR)[2]
            if _opening(report) not in self._from_python:
                self._observer.log("shell", "error", report)
        elif cause.startswith(_REFUSED_VALUE):  # Like a handler's exception, it concerns one tuple.
            self._observer.log("storm", "error", cause.removeprefix(_REFUSED_VALUE))
        else:
            self._observer.log("storm", "error", cause)
            self._last_errors.clear()
            self.reported_error |= not (self._restarts and cause.startswith("pyshell.hosts."))


def _opening(text: str) -> str:
    return text.partition("\n")[0].rstrip()[:200]
