"""A reliable spout that reads from a generator."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from typing import Any

from pyshell.components.spouts.loop import SpoutLoop
from pyshell.components.spouts.reliable import ReliableSpout, RetryCache
from pyshell.errors import UsageError


class SourceSpout(ReliableSpout):
    def source(self) -> Iterable[Sequence[Any]]:
        """Yields each message's values. Runs on a thread of its own, so it may block.

        For an id or a named stream, call `self.emit` here in place of `yield`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define source(self).")

    def next_tuple(self) -> None:
        """The source's thread does the emitting."""

    @property
    def finished(self) -> bool:
        """Whether the source has ended and every message is settled."""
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

    def must_wait(self) -> bool:
        return not self.has_room() if threading.get_ident() == self.reader.ident else super().must_wait()

    def _read_source(self) -> None:
        emit = self.spout.emit
        try:
            for values in self.spout.source() or ():
                try:
                    emit(values)
                except UsageError as error:  # One bad row must not end the source.
                    if self.loop.is_fatal(error):
                        raise
                    text = (
                        f"{type(self.spout).__name__}.source yielded {values!r}, which is left out. {error}"
                    )
                    self.session.reporter.error(text, only_record=True)
            self._ended = True
        except BaseException as error:
            self._failed_at, self._failure = self._clock(), error

    def on_next(self) -> None:
        failure = self._failure
        super().on_next()
        # A generator cannot go on after an exception, and a spout that has gone quiet would hide it.
        # What it yielded before gets one timeout to settle.
        if failure is not None and (not self.cached or self._clock() - self._failed_at > self._timeout):
            raise failure

    def status(self) -> dict[str, Any]:
        return {**super().status(), "finished": self.finished}
