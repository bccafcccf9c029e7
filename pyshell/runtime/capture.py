"""Catches what a component prints, from Python, C code or a child process."""

from __future__ import annotations

import codecs
import fcntl
import io
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

# A line is passed on in parts only if it is longer than this.
LONGEST_LINE = 2**26
_READ_BYTES = 2**16
_DRAINED = "\0drained\0\n"


class Capture:
    """A pipe for descriptors 1 and 2, read all the time, because a stock host lets stderr fill up.

    The sink gets all the whole lines of one read together, without the last newline, so that it keeps up.
    """

    def __init__(self) -> None:
        self._early: deque[str] = deque(maxlen=10_000)
        self._sink: Callable[[str], None] = lambda lines: self._early.extend(lines.split("\n"))
        self.forwarding = False
        self._lock = threading.Lock()
        self._progress = threading.Condition()
        self._drains_asked = self._drains_done = 0
        source, self.entry = os.pipe()
        # Room for C code that prints while it holds the GIL. Linux only, and within the user's quota.
        with suppress(AttributeError, OSError):
            fcntl.fcntl(self.entry, fcntl.F_SETPIPE_SZ, 2**20)
        threading.Thread(target=self._read, args=(source,), name="pyshell-capture", daemon=True).start()

    def early_output(self) -> str:
        """What was printed while there was no sink."""
        return "".join(f"{line}\n" for line in self._early)

    def forward_to(self, sink: Callable[[str], None]) -> None:
        with self._lock:
            self._sink, self.forwarding = sink, True
            if self._early:
                sink("\n".join(self._early))
                self._early.clear()

    def drain(self, timeout: float | None = None) -> None:
        """Waits until all that was printed has reached the sink."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        with self._progress:
            self._drains_asked = wanted = self._drains_asked + 1
        os.write(self.entry, _DRAINED.encode())
        with self._progress:
            self._progress.wait_for(lambda: self._drains_done >= wanted, timeout)

    def _read(self, source: int) -> None:
        utf8 = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        unfinished = io.StringIO()
        while data := os.read(source, _READ_BYTES):
            whole, newline, rest = decoder.decode(data).rpartition("\n")
            if newline or unfinished.tell() > LONGEST_LINE:
                self._pass_on(unfinished.getvalue() + whole + newline)
                unfinished = io.StringIO()
            unfinished.write(rest)

    def _pass_on(self, text: str) -> None:
        parts = text.split(_DRAINED)
        with self._lock:
            for lines in filter(None, parts):
                self._sink(lines.removesuffix("\n"))
        with self._progress:
            self._drains_done += len(parts) - 1
            self._progress.notify_all()
