"""Moves the protocol off descriptors 0 and 1, and catches whatever else is written to 1 and 2."""

from __future__ import annotations

import atexit
import fcntl
import os
import select
import stat
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from pyshell.errors import StormWentAwayError

READ_BYTES = 2**16
LONGEST_LINE = 30_000
_DRAINED = "\0drained\0\n"


class Capture:
    """A pipe behind descriptors 1 and 2, read all the time, because a stock host lets stderr fill up."""

    def __init__(self) -> None:
        self.early_lines: deque[str] = deque(maxlen=10_000)
        self._sink: Callable[[str], None] = self.early_lines.append
        self.forwarding = False
        self._lock = threading.Lock()
        self._drained = threading.Event()
        source, self.entry = os.pipe()
        # Room for C code that prints while it holds the GIL. Linux only, and within the user's quota.
        with suppress(AttributeError, OSError):
            fcntl.fcntl(self.entry, fcntl.F_SETPIPE_SZ, 2**20)
        redirect_output(self.entry)
        threading.Thread(target=self._read, args=(source,), name="pyshell-capture", daemon=True).start()

    def forward_to(self, sink: Callable[[str], None]) -> None:
        with self._lock:
            self._sink, self.forwarding = sink, True
            while self.early_lines:
                sink(self.early_lines.popleft())

    def drain(self) -> None:
        """Waits briefly until all that was printed has reached the sink."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        self._drained.clear()
        os.write(self.entry, _DRAINED.encode())
        self._drained.wait(1)

    def _read(self, source: int) -> None:
        with open(source, encoding="utf-8", errors="backslashreplace") as lines:
            while line := lines.readline(LONGEST_LINE):
                if text := line.removesuffix(_DRAINED):
                    with self._lock:
                        self._sink(text.removesuffix("\n"))
                if text != line:
                    self._drained.set()


class Pipes:
    def __init__(self) -> None:
        self.input, self.output, self.stderr = os.dup(0), os.dup(1), os.dup(2)
        self._nowhere = os.open(os.devnull, os.O_RDWR)
        os.dup2(self._nowhere, 0)
        self.capture = Capture()
        sys.stdout.flush()
        sys.stdout, sys.stderr = (
            open(descriptor, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
            for descriptor in (1, 2)
        )
        os.register_at_fork(after_in_child=self._disown)
        atexit.register(self._show_early_output)

    def read(self, timeout: float | None) -> bytes | None:
        if timeout is not None and not select.select([self.input], [], [], timeout)[0]:
            return None
        return os.read(self.input, READ_BYTES)

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(self.output, rest) :]
        except BrokenPipeError:
            raise StormWentAwayError("Storm no longer reads this component's output.") from None

    def hung_up(self) -> bool:
        poller = select.poll()
        poller.register(self.input, select.POLLHUP)
        return bool(poller.poll(0))

    def _show_early_output(self) -> None:
        """A process that ends before the handshake explains itself on stderr, which Storm reports."""
        if not self.capture.forwarding:
            self.capture.drain()
            last_words = "".join(f"{line}\n" for line in self.capture.early_lines)
            os.write(self.stderr, last_words.encode()[-LONGEST_LINE:])

    def _disown(self) -> None:
        """A forked child must not write frames, nor keep the pipes open after we die."""
        atexit.unregister(self._show_early_output)
        for descriptor in (self.input, self.output):
            os.dup2(self._nowhere, descriptor, inheritable=False)


def redirect_output(descriptor: int) -> None:
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)


@cache
def take_over() -> Pipes:
    return Pipes()


def take_over_if_greeted() -> None:
    """Protects a plain script from its own import-time output, which comes before it calls `run()`."""
    with suppress(OSError):
        if take_over.cache_info().currsize == 0 and _handshake_is_waiting():
            take_over()


def _handshake_is_waiting() -> bool:
    if (
        sys.platform != "linux"
        or not stat.S_ISFIFO(os.fstat(0).st_mode)
        or not select.select([0], [], [], 0)[0]
    ):
        return False
    import ctypes  # Only tee(2) can look into a pipe without using up another program's input.

    source, entry = os.pipe()
    with open(source, "rb") as copy:
        ctypes.CDLL(None).tee(0, entry, READ_BYTES, os.SPLICE_F_NONBLOCK)
        os.close(entry)
        waiting = copy.read()
    return waiting.startswith(b"{") and b'"pidDir":' in waiting
