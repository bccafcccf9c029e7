"""What the brokers' spouts share: a client on a thread of its own, which feeds the retry cache.

1. Only that thread touches the client. It never waits for Storm, so the broker always hears from it.
2. The broker hears of a message only once it has left the cache, and its dead letter too.
3. Each message is held under a lease: a partition's assignment, or a channel. Once that ends the broker hands
   the message out again, so ours is neither sent nor confirmed.
"""

from __future__ import annotations

import importlib
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Hashable, Sequence
from inspect import iscoroutinefunction, isgeneratorfunction
from typing import Any

from pyshell.components.spouts.loop import SpoutLoop
from pyshell.components.spouts.message import Message
from pyshell.components.spouts.reliable import ReliableSpout, RetryCache
from pyshell.errors import UsageError

# The longest that the client's thread waits before it looks around again.
POLL_SECONDS = 0.1
# Less than a process's grace period, so that `close()` runs even when the broker does not answer.
CLOSE_SECONDS = 2.0


class Lease:
    ended = False


class LeasedMessage(Message):
    __slots__ = ("lease", "number")

    lease: Lease
    number: int


class BrokerSpout(ReliableSpout):
    def decode(self, record: Any, /) -> Sequence[Any] | None:
        raise NotImplementedError

    def next_tuple(self) -> None:
        """The client's thread does the emitting."""

    def _released(self, message: Message, acked: bool) -> None:
        if isinstance(message, LeasedMessage):
            self._storm.policy.settle(message.lease, message.number, acked)

    def _set(self, **settings: object) -> None:
        """Arguments of the constructor win over attributes of the class."""
        vars(self).update({name: value for name, value in settings.items() if value is not None})


class BrokerReader(RetryCache):
    spout: BrokerSpout

    def __init__(self, loop: SpoutLoop) -> None:
        super().__init__(loop)
        self._settled: deque[tuple[Lease, int, bool]] = deque()
        self._client_thread = threading.Thread(target=self._run, name="pyshell-broker", daemon=True)
        self._failure: BaseException | None = None

    @abstractmethod
    def prepare(self) -> None:
        """Checks the settings, before the client's thread starts."""

    @abstractmethod
    def read(self) -> None:
        """The client's thread. Returns once the session is closing."""

    @abstractmethod
    def confirm(self, lease: Any, number: int, acked: bool) -> None:
        """Tells the broker that a message was processed, or given up."""

    def start(self) -> None:
        super().start()
        self._route = self.loop.routes[None, None]
        self._check_decode()
        self.prepare()
        self._client_thread.start()

    def _check_decode(self) -> None:
        """A `decode` that can never succeed would give up on all that the broker has."""
        name, decode, fields = type(self.spout).__name__, self.spout.decode, self._route.fields
        if iscoroutinefunction(decode) or isgeneratorfunction(decode):
            raise UsageError(f"{name}.decode must return its values, with no `async` or `yield`.")
        is_ours = getattr(decode, "__module__", "").startswith("pyshell.sources.")
        if is_ours and fields is not None and len(fields) != 1:
            raise UsageError(f"{name} has {len(fields)} fields, so it must define decode(self, record).")

    def stop(self) -> None:
        self._room.set()
        self._client_thread.join(CLOSE_SECONDS)
        super().stop()

    def on_next(self) -> None:
        if self._failure is not None:
            raise self._failure
        super().on_next()

    def settle(self, lease: Lease, number: int, acked: bool) -> None:
        self._settled.append((lease, number, acked))

    def _attempt(self, message: Message, now: float, need_task_ids: bool = False) -> list[int] | None:
        if isinstance(message, LeasedMessage) and message.lease.ended:
            self.cached -= 1
            return None
        return super()._attempt(message, now, need_task_ids)

    def require(self, *settings: str) -> None:
        for setting in settings:
            if not getattr(self.spout, setting):
                name = type(self.spout).__name__
                raise UsageError(f"{name} needs {setting}: pass it to {name}(...), or set it on the class.")

    def import_client(self, module: str, requirement: str) -> Any:
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UsageError(
                f"{type(self.spout).__name__} needs {requirement}: add it to the project's requirements."
            ) from error

    # The rest runs on the client's thread.

    def _run(self) -> None:
        try:
            self.read()
        except BaseException as error:
            self._failure = error

    def take(self, record: object, message_id: Hashable, lease: Lease, number: int) -> None:
        try:
            values = self.spout.decode(record)
            encoded = None if values is None else self._route.encode(values)
        except Exception as error:
            if self.loop.is_fatal(error):
                raise
            text = (
                f"{type(self.spout).__name__} gives up on what it cannot decode ({error!r:.200}): {record!r}"
            )
            self.session.reporter.error(text, error, only_record=True)
            self.give_ups += 1
            self.settle(lease, number, False)
            return
        if encoded is None:
            self.settle(lease, number, True)
            return
        message = LeasedMessage(message_id, self._route, encoded, self._clock)
        message.lease, message.number = lease, number
        self._newest_bytes = len(encoded)
        self.cached += 1
        self.waiting.append(message)

    def confirm_settled(self) -> None:
        while self._settled:
            lease, number, acked = self._settled.popleft()
            if not lease.ended:
                self.confirm(lease, number, acked)
