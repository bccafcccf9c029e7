"""Events for `pyshell run`, on a socket of their own, because a host stops reading before `close()` runs."""

from __future__ import annotations

import os
import socket
import threading
from contextlib import suppress
from typing import Any

from ujson import dumps


class Monitor:
    def __init__(self, path: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(path)
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._socket.close)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, event: str, **fields: Any) -> None:
        with self._lock, suppress(OSError):
            self._socket.sendall(f"{dumps({'event': event, **fields})}\n".encode())
