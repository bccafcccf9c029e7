"""What the brokers' spouts share: a client on a thread of its own, which feeds the retry cache.

1. Only that thread touches the client. It never waits for Storm, so the broker always hears from it.
2. The broker hears of a message only once it has left the cache, and its dead letter too.
3. Each message is held under a lease: a partition's assignment, or a channel. Once that ends the broker hands
   the message out again, so ours is neither sent nor confirmed.
"""

from __future__ import annotations

import heapq
import importlib
import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Hashable, Sequence
from inspect import iscoroutinefunction, isgeneratorfunction
from typing import Any

from pyshell.components.spouts.cache import RetryCache
from pyshell.components.spouts.loop import SpoutLoop
from pyshell.components.spouts.message import Message, excerpt
from pyshell.components.spouts.reliable import ReliableSpout
from pyshell.errors import UsageError

# The longest that the client's thread waits before it looks around again.
POLL_SECONDS = 0.1
# Less than a process's grace period, so that `close()` runs even when the broker does not answer.
CLOSE_SECONDS = 2.0
# From `decode`, these say that the record will never do. Any other error may pass.
BAD_DATA = (ValueError, LookupError, TypeError, AttributeError, RecursionError, UsageError)
RECORD_DETAILS = ("raw", "key", "headers")


class Lease:
    ended = False

    def why_lost(self, number: int) -> str | None:
        """A reason, if the broker does not hand this message out again now that the lease has ended."""
        return None


# A message's lease, its number there, and its record where that is kept.
Origin = tuple[Lease, int, Any]


class BrokerSpout(ReliableSpout):
    def decode(self, record: Any, /) -> Sequence[Any] | None:
        raise NotImplementedError

    def next_tuple(self) -> None:
        """The client's thread does the emitting."""

    def _set(self, **settings: object) -> None:
        """Arguments of the constructor win over attributes of the class."""
        vars(self).update({name: value for name, value in settings.items() if value is not None})


class BrokerReader(RetryCache):
    spout: BrokerSpout

    def __init__(self, loop: SpoutLoop) -> None:
        super().__init__(loop)
        self._settled: deque[tuple[list[Origin], bool]] = deque()
        # Records whose `decode` is to be tried again, by when.
        self._undecoded: list[tuple[float, int, Message]] = []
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

    @abstractmethod
    def record_details(self, record: Any) -> tuple[Any, Any, Any]:
        """A record's raw value, key and headers."""

    def start(self) -> None:
        super().start()
        self._route = self.loop.routes[None, None]
        letter_fields = (self._dead_letters and self._dead_letters.fields) or ()
        self._keeps_records = bool({*letter_fields[len(self._route.fields or ()) :]} & {*RECORD_DETAILS})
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

    def messages(self) -> list[Message]:
        return [*super().messages(), *(entry[2] for entry in list(self._undecoded))]

    def release(self, messages: list[Message], acked: bool) -> None:
        # What the user's own code emits has no origin.
        self._settled.append(([message._origin for message in messages if message._origin], acked))
        super().release(messages, acked)

    def _attempt(self, message: Message, now: float, need_task_ids: bool = False) -> list[int] | None:
        origin = message._origin
        if origin is None or not origin[0].ended:
            return RetryCache._attempt(self, message, now, need_task_ids)
        if reason := origin[0].why_lost(origin[1]):
            message.reason = reason
            self.give_up(message)
        else:
            self.release([message], acked=False)
        return None

    def details(self, message: Message) -> dict[str, Any]:
        record = message._origin and message._origin[2]
        found = self.record_details(record) if record else (None,) * len(RECORD_DETAILS)
        return super().details(message) | dict(zip(RECORD_DETAILS, found, strict=True))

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

    def take(self, record: Any, message_id: Hashable, lease: Lease, number: int, attempts: int = 1) -> None:
        """Decodes a record into the cache. Its first item is its raw value."""
        try:
            values = self.spout.decode(record)
            if values is not None:
                origin = (lease, number, record if self._keeps_records else None)
                self.waiting.append(self.admit(message_id, self._route, values, origin))
                return
        except Exception as error:
            if self.loop.is_fatal(error):
                raise
            self._set_aside(error, message_id, (lease, number, record), attempts)
        else:
            self.confirm(lease, number, True)

    def _set_aside(self, error: Exception, message_id: Hashable, origin: Origin, attempts: int) -> None:
        values = [origin[2][0], *[None] * (len(self._route.fields or ()) - 1)]
        reason = f"cannot decode it ({type(error).__name__}: {error!s:.200})"
        message = self.admit_unfit(message_id, self._route, values, reason, origin)
        message.attempts = attempts
        if isinstance(error, BAD_DATA) or self.is_spent(message):
            self.waiting.append(message)
            outcome = "gives it up"
        else:
            heapq.heappush(self._undecoded, (self.retry_at(message), next(self._numbers), message))
            outcome = "tries again"
        self.session.reporter.error(
            f"{type(self.spout).__name__} cannot decode message {excerpt(message_id, 200)}, and {outcome}.",
            error,
        )

    def catch_up(self) -> None:
        """Confirms what is settled, and decodes again what is due. Call it several times a second."""
        # A slow `decode` must not keep the broker from hearing from us.
        now, enough = self._clock(), time.monotonic() + POLL_SECONDS
        while self._undecoded and self._undecoded[0][0] <= now and time.monotonic() < enough:
            message = heapq.heappop(self._undecoded)[2]
            lease, number, record = message._origin
            if lease.ended:
                self.waiting.append(message)
            else:
                self.take(record, message.id, lease, number, message.attempts + 1)
                super().release([message], acked=False)
        self.confirm_settled()

    def confirm_settled(self) -> None:
        while self._settled:
            origins, acked = self._settled.popleft()
            for lease, number, _ in origins:
                if not lease.ended:
                    self.confirm(lease, number, acked)
