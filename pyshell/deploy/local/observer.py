"""What a local run tells its user."""

from typing import Protocol

from pyshell.deploy.local.tasks import Counts


class Observer(Protocol):
    def starting(self, name: str) -> None: ...

    def output(self, text: str) -> None:
        """Whole lines that a component printed, without the last newline."""

    def log(self, source: str, level: str, text: str) -> None: ...

    def counts(self, rows: list[Counts]) -> None: ...
