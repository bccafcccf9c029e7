"""Frames on their way to the host.

1. Frames leave in the order in which they were appended, so an ack never passes its input's emits.
2. Once a write fails or is interrupted nothing more is written, so no ack follows lost output.
3. No frame waits much longer than LINGER, whatever the handlers do.
4. While the host does not read, senders wait.

Hot paths inline `send`.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from pyshell.errors import StormWentAwayError

LINGER = 0.004


class Outbox:
    def __init__(self, write: Callable[[bytes], object]) -> None:
        self.frames: list[str] = []
        # One flag for all the rare cases, so that a send pays for one test and takes no lock.
        self.needs_attention = False
        self.writes = 0
        self.writing = False
        self._write = write
        self._lock = threading.RLock()
        self._broken = ""
        self._dozing = False
        self._alarm = threading.Event()

    def send(self, frame: str) -> None:
        self.frames.append(frame)
        if self.needs_attention:
            self.attend()

    def post(self, frame: str) -> None:
        """A send that never waits and never raises."""
        if not self._broken:
            self.frames.append(frame)
            self._alarm.set()

    def attend(self) -> None:
        if self._dozing and not self._broken:
            self._dozing = self.needs_attention = False
            self._alarm.set()
        else:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            frames = self.frames
            if self._broken:
                frames.clear()
                self.needs_attention = True
                raise StormWentAwayError(self._broken)
            # `writing` is set here only if a finaliser or a signal handler logs in the middle of a write.
            if self.writing or not frames:
                return
            try:
                self.writing = True
                count = len(frames)
                data = "".join(frames[:count]).encode()
                del frames[:count]
                self._write(data)
                self.writes += 1
            except BaseException:
                self._broken, self.needs_attention = "Storm no longer reads this component's output.", True
                raise
            finally:
                self.writing = False

    def break_off(self, reason: str) -> None:
        """For a forked child, in which the lock's owner may not exist."""
        self._lock = threading.RLock()
        self._broken, self.needs_attention = reason, True

    def flush_in_background(self) -> None:
        """Writes what a slow handler or another thread left behind. Dozes while nothing is sent."""
        with suppress(StormWentAwayError):
            while True:
                self._alarm.clear()
                self._dozing = self.needs_attention = True
                if not self.frames:
                    self._alarm.wait()
                self._dozing = self.needs_attention = False
                self._flush_until_quiet()

    def _flush_until_quiet(self) -> None:
        writes = -1
        while writes != self.writes:
            writes = self.writes
            time.sleep(LINGER)
            if self.frames and writes == self.writes:
                self.needs_attention = True
                self.flush()
                self.needs_attention = False
