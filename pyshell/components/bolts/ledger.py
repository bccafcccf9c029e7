"""A bolt's unsettled inputs.

Storm halts the worker for a second ack or fail of an input, and for an anchor on a settled one. So each
method checks `open` and queues its message in one step, under one lock. That holds wherever Python switches
threads, under a profiler or a debugger too. Nothing here waits or writes.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

from pyshell.errors import UsageError
from pyshell.protocol.wire import Emit, Outgoing, command


class Ledger:
    def __init__(self, outgoing: list[Outgoing]) -> None:
        # The ids, oldest first.
        self.open: dict[str, None] = {}
        self.acked = self.failed = 0
        self._outgoing = outgoing
        # Reentrant, for a finaliser or a signal handler that emits.
        self._lock = threading.RLock()

    def receive(self, ids: Iterable[str]) -> None:
        with self._lock:
            self.open.update(dict.fromkeys(ids))

    def emit(self, message: Emit) -> None:
        anchors: Any = message[1]
        with self._lock:
            if type(anchors) is not str or anchors not in self.open:
                self._check([anchors] if type(anchors) is str else anchors)
            self._outgoing.append(message)

    def ack(self, tup_id: str) -> None:
        with self._lock:
            if self.open.pop(tup_id, False) is None:
                self.acked += 1
                self._outgoing.append(tup_id)

    def fail(self, tup_id: str) -> None:
        with self._lock:
            if self.open.pop(tup_id, False) is None:
                self.failed += 1
                self._outgoing.append(command("fail", id=tup_id))

    def reset_timeout(self, tup_id: str) -> None:
        with self._lock:
            if tup_id in self.open:
                self._outgoing.append(command("reset_timeout", id=tup_id))

    def oldest(self) -> str | None:
        with self._lock:
            return next(iter(self.open), None)

    def _check(self, anchors: Iterable[str]) -> None:
        for tup_id in anchors:
            if tup_id not in self.open:
                raise UsageError(
                    f"Cannot anchor to the input {tup_id!r}: it is already acked or failed. "
                    "Emit first, or set auto_ack = False and ack it later."
                )
