"""A reliable spout that reads from a generator."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterable, Sequence
from typing import Any

from pyshell.components.spouts.cache import RetryCache
from pyshell.components.spouts.loop import SpoutLoop
from pyshell.components.spouts.reliable import ReliableSpout
from pyshell.errors import UsageError
from pyshell.runtime.session import Shutdown

# Less than a process's grace period, so that `close()` runs even when the source is blocked.
UNWIND_SECONDS = 1.5


class SourceSpout(ReliableSpout):
    """A reliable spout that reads from a generator. Subclass it and write `source`.

    Each task runs the whole generator. With several tasks, divide the work by `self.context.task_index`.

    Example:
        ```python
        class Lines(SourceSpout):
            outputs = ["line"]

            def source(self):
                with open("book.txt") as file:
                    for line in file:
                        yield [line]
        ```
    """

    def source(self) -> Iterable[Sequence[Any]]:
        """Yields each message's values. Runs on a thread of its own, so it may block.

        For an id or a named stream, call `self.emit` here in place of `yield`. When the spout stops, the
        next `yield` or emit ends the generator, so a `finally` in it runs.
        """
        raise NotImplementedError(f"{type(self).__name__} must define source(self).")

    def next_tuple(self) -> None:
        """Does nothing, since `source` emits."""

    @property
    def finished(self) -> bool:
        """Whether `source` has ended, and every message is acked or given up."""
        return bool(self._storm.policy.finished)

    def _make_policy(self, loop: SpoutLoop) -> GeneratorReader:
        return GeneratorReader(loop)


class GeneratorReader(RetryCache):
    spout: SourceSpout

    def __init__(self, loop: SpoutLoop) -> None:
        super().__init__(loop)
        self.reader = threading.Thread(target=self._read_source, name="pyshell-source", daemon=True)
        self._ended = False
        self._failure: BaseException | None = None
        self._failed_at = 0.0

    @property
    def finished(self) -> bool:
        return self._ended and not self.cached

    def start(self) -> None:
        super().start()
        self.reader.start()

    def stop(self) -> None:
        """Lets the source unwind first, since its `finally` may need what `close` closes."""
        self._room.set()
        self.reader.join(UNWIND_SECONDS)
        super().stop()
        self.reader.join(UNWIND_SECONDS / 3)  # `close` may be what ends its wait.

    def wait_for_room(self) -> None:
        if threading.get_ident() != self.reader.ident:
            super().wait_for_room()
            return
        closing = self.session.closing.is_set
        if not self.has_room():
            self.wait_until(lambda: self.has_room() or closing())
        if closing():
            raise Shutdown

    def _read_source(self) -> None:
        try:
            rows = iter(self.spout.source() or ())
            try:
                self._emit_all(rows)
            finally:
                if isinstance(rows, Generator):
                    rows.close()
            self._ended = True
        except BaseException as error:
            if not self.session.closing.is_set():
                self._failed_at, self._failure = self._clock(), error
            elif isinstance(error, Exception):
                self.loop.report(error)

    def _emit_all(self, rows: Iterable[Sequence[Any]]) -> None:
        emit = self.spout.emit
        for values in rows:
            try:
                emit(values)
            except UsageError as error:  # One bad row must not end the source.
                if self.loop.is_fatal(error):
                    raise
                route = self.loop.routes[None, None]
                row = list(values) if isinstance(values, list | tuple) else [values]
                reason = f"source yielded a row that cannot be emitted. {error}"
                self.waiting.append(self.admit_unfit(next(self._numbers), route, row, reason))

    def on_next(self) -> None:
        failure = self._failure
        super().on_next()
        # A generator cannot go on after an exception, and a spout that has gone quiet would hide it.
        # What it yielded before gets one timeout to settle.
        if failure is not None and (not self.cached or self._clock() - self._failed_at > self._timeout):
            raise failure

    def status(self) -> dict[str, Any]:
        return {**super().status(), "finished": self.finished}
