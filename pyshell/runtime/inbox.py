"""Frames from the host.

Nothing is read until the last read is used up, with one exception: the reply to an emit that asks for
task ids arrives behind further input. Whichever thread is waiting reads for all of them.
"""

from __future__ import annotations

import marshal
import threading
from collections import deque
from collections.abc import Callable
from typing import IO, Any

from pyshell.errors import StormWentAwayError
from pyshell.protocol.frames import Decoder, unexpected
from pyshell.runtime.outbox import Outbox

BACKLOG_BYTES_IN_MEMORY = 4 * 2**20


class Backlog:
    """Input that was read early. A stock host refills the pipe without limit, so the excess goes to disk."""

    def __init__(self) -> None:
        self._files: deque[IO[bytes]] = deque()
        self._newest: list[Any] = []
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._newest or self._files)

    def add(self, frames: list[Any], size: int) -> None:
        if self._newest and self._bytes > BACKLOG_BYTES_IN_MEMORY:
            from tempfile import TemporaryFile  # Slow to import and seldom needed.

            file = TemporaryFile()  # noqa: SIM115
            file.write(marshal.dumps(self._newest))
            self._files.append(file)
            self._newest, self._bytes = [], 0
        self._newest += frames
        self._bytes += size

    def take(self) -> list[Any]:
        if self._files:
            with self._files.popleft() as file:
                file.seek(0)
                frames: list[Any] = marshal.loads(file.read())
        else:
            frames, self._newest, self._bytes = self._newest, [], 0
        return frames


class Inbox:
    def __init__(self, read: Callable[[float | None], bytes | None]) -> None:
        """`read(timeout)` gives bytes, None when the time is up, or no bytes at the end of input."""
        self._read = read
        self._decoder = Decoder()
        self._backlog = Backlog()
        self._replies: deque[list[list[int]]] = deque()
        self._reading = False
        # The threads that wait for task ids.
        self.awaited_by: set[int] = set()
        self._changed = threading.Condition()

    def receive(self, timeout: float | None = None) -> list[Any]:
        """The next frames; none if the time ran out or a frame is still incomplete."""
        with self._changed:
            if not self._backlog:
                self._read_or_wait(timeout)
            return self._backlog.take()

    def receive_one(self) -> Any:
        frames: list[Any] = []
        while not frames:
            frames = self.receive()
        self._backlog.add(frames[1:], 0)
        return frames[0]

    def ask(self, outbox: Outbox, frame: str) -> list[list[int]]:
        """Queues an emit that asks for task ids, and returns the slot that its reply will fill."""
        slot: list[list[int]] = []
        with self._changed:  # Replies come in the order of the emits.
            self._replies.append(slot)
            outbox.frames.append(frame)
        return slot

    def await_reply(self, outbox: Outbox, slot: list[list[int]]) -> list[int]:
        outbox.flush()
        with self._changed:
            self.awaited_by.add(threading.get_ident())
            while not slot:
                self._read_or_wait(None)
            self.awaited_by.remove(threading.get_ident())
        return slot[0]

    def _read_or_wait(self, timeout: float | None) -> None:
        if self._reading:
            self._changed.wait(timeout)
            return
        self._reading = True
        self._changed.release()
        try:
            data = self._read(timeout)
        finally:
            self._changed.acquire()
            self._reading = False
            self._changed.notify_all()
        if data:
            frames = self._decoder.feed(data)
            self._backlog.add(self._without_replies(frames) if self._replies else frames, len(data))
        elif data is not None:
            self._decoder.finish()
            raise StormWentAwayError("Storm closed this component's input.")

    def _without_replies(self, frames: list[Any]) -> list[Any]:
        for frame in frames:
            if isinstance(frame, list):
                if not self._replies:
                    raise unexpected(frame, "no more task ids")
                self._replies.popleft().append(frame)
        return [frame for frame in frames if not isinstance(frame, list)]
