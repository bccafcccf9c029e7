"""Waits for a component's own threads, so that a test sees the same thing on every run."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection
from pathlib import Path

# A thread that only waits for the GIL looks asleep for a moment.
QUIET_SAMPLES = 5
LONGEST_WAIT = 5.0


def wait_for_idle_threads(ignored: Collection[threading.Thread]) -> None:
    """Returns once every other thread has ended or is blocked."""
    deadline, quiet = time.monotonic() + LONGEST_WAIT, 0
    # Not `time.sleep`, which the test may have patched.
    nap = threading.Event().wait
    while quiet < QUIET_SAMPLES and time.monotonic() < deadline:
        threads = [thread for thread in threading.enumerate() if thread not in ignored]
        if not threads:
            return
        nap(0.001)
        quiet = 0 if any(map(_is_running, threads)) else quiet + 1


def _is_running(thread: threading.Thread) -> bool:
    try:
        status = Path(f"/proc/self/task/{thread.native_id}/stat").read_bytes()
    except OSError:  # It has ended, or this is not Linux and the naps must do.
        return False
    return status.rpartition(b")")[2].split()[0] in (b"R", b"D")
