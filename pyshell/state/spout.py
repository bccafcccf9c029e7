"""The spout that delivers a stateful bolt's emits. A bolt cannot start a tracked tuple tree of its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

from pyshell.components import Message, ReliableSpout, Stream
from pyshell.components.spouts.cache import RetryCache
from pyshell.components.spouts.loop import SpoutLoop
from pyshell.components.spouts.stamping import Stamper
from pyshell.components.stamps import FINISHED, RETIRED, Report, Stamp, StampedRoute
from pyshell.errors import StoreError, UsageError
from pyshell.protocol.packed_values import unpack
from pyshell.protocol.routes import Route
from pyshell.protocol.wire import Encoded
from pyshell.state.connecting import database_of, identity_of
from pyshell.state.outbox import Outbox, Part

# It asks the store less and less often while there is nothing new.
SHORTEST_REST, LONGEST_REST, REST_AFTER_ERROR = 0.01, 0.1, 2.0


class OutboxSpout(ReliableSpout):
    def __init__(self, bolt_name: str, streams: Sequence[Stream]) -> None:
        self.bolt_name, self.outputs = bolt_name, streams

    def next_tuple(self) -> None:
        self._storm.policy.send_next()

    def _make_policy(self, loop: SpoutLoop) -> Delivery:
        return Delivery(loop)


class StoredStamps(Stamper):
    """The store has the stamps, floors and watermarks. A message's origin is its part and its stamp."""

    def encode(self, route: Route, values: Any, message_id: Any, origin: Any) -> tuple[Encoded, None]:
        if isinstance(route, StampedRoute):
            return route.stamped(values, origin[1]), None
        return route.encode(values), None

    def reports(self) -> list[Report] | None:
        reports: list[Report] | None = self.cache.reports()
        return reports


class Delivery(RetryCache):
    spout: OutboxSpout

    def __init__(self, loop: SpoutLoop) -> None:
        super().__init__(loop)
        handshake, self._bolt = self.session.handshake, self.spout.bolt_name
        self.outbox = Outbox(database_of(handshake), identity_of(handshake, self._bolt))
        self._streams = handshake.context["stream->outputfields"]
        self._unsent: deque[tuple[Part, str, bytes, Stamp]] = deque()
        self._reports: list[Report] | None = None
        self._rest = self._poll_at = self._send_at = 0.0
        self._store_failed = False

    def _make_stamper(self) -> Stamper:
        return StoredStamps(self)

    def release(self, messages: list[Message], acked: bool) -> None:
        for message in messages:
            self.outbox.acked(message._origin[0])
        super().release(messages, acked)

    def stop(self) -> None:
        super().stop()
        self._poll_at = 0.0
        self._use_store(read=False)  # So that what was acked is not sent again.
        self.outbox.close()

    def send_next(self) -> None:
        if not self._unsent:
            self._use_store(read=True)
        if self._unsent and self.session.clock() >= self._send_at:
            self._send_stored(*self._unsent[0])

    def reports(self) -> list[Report] | None:
        self._use_store(read=False)
        return self._reports

    def status(self) -> dict[str, Any]:
        reports = self._reports
        finished = reports is not None and all(status in (FINISHED, RETIRED) for *_, status in reports)
        return {**super().status(), "finished": finished}

    def _use_store(self, read: bool) -> None:
        now = self.session.clock()
        if self._store_failed and now < self._poll_at:
            return
        try:
            if now >= self._poll_at:
                self._reports = self.outbox.poll()
                self._rest = min(2 * self._rest + SHORTEST_REST, LONGEST_REST)
                self._poll_at = now + self._rest
            if read and (emits := self.outbox.read()):
                self._unsent += emits
                self._rest, self._poll_at = 0.0, min(self._poll_at, now + SHORTEST_REST)
            self._store_failed = False
        except StoreError as error:
            if self._store_failed:  # One failure is no news: a connection was stale, or two tasks met.
                self.session.reporter.error(f"The emits of {self._bolt!r} wait in its outbox. {error}")
            self._poll_at = self.session.clock() + (REST_AFTER_ERROR if self._store_failed else LONGEST_REST)
            self._store_failed = True

    def _send_stored(self, part: Part, stream: str, packed: bytes, stamp: Stamp) -> None:
        if stream not in self._streams:
            self._unsent.popleft()
            self.outbox.acked(part)
            self.session.reporter.warn_once(
                f"Earlier emits of {self._bolt!r} are dropped, as nothing reads the stream {stream!r} now."
            )
            return
        try:
            message = self.admit(stamp[1], self.loop.routes[stream, None], unpack(packed), (part, stamp))
        except UsageError as error:
            self._send_at = self.session.clock() + REST_AFTER_ERROR
            self.session.reporter.error(
                f"An emit that an earlier deployment of {self._bolt!r} stored cannot be sent, and holds up "
                f"the later ones. Deploy that code again until its outbox is empty. {error}"
            )
            return
        self._unsent.popleft()
        self._attempt(message, message._born)
