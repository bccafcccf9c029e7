"""The spout that replays what fails.

1. A message is in exactly one place (waiting, in flight, or backing off) until it is acked or given up.
2. The cache is updated before any of the user's hooks runs, so no override or exception can lose a message.
3. Replays and new messages alike wait for room in the window. Nothing sleeps in the spout's turn.
"""

from __future__ import annotations

import heapq
import itertools
import threading
from collections import Counter, deque
from collections.abc import Hashable, Mapping
from typing import Any

from pyshell.components import metrics
from pyshell.components.pystorm import Entry, Unacked
from pyshell.components.settings import COUNT, COUNT_FROM_0, Rule, check_settings, optional
from pyshell.components.spouts.loop import SpoutLoop, SpoutPolicy
from pyshell.components.spouts.message import Message
from pyshell.components.spouts.retry import Backoff, Window
from pyshell.components.spouts.spout import Spout
from pyshell.protocol.routes import Route
from pyshell.protocol.wire import Encoded

MIN_PENDING_KEY = "pyshell.min.pending"
# How far a source may run ahead of the window.
READ_AHEAD = 1000
READ_AHEAD_BYTES = 64 * 2**20
BACKOFF = Rule(
    "a Backoff or the first wait in seconds", lambda value: isinstance(value, Backoff | int | float)
)


class ReliableSpout(Spout):
    """Caches every emit until it is acked, and replays it when it fails."""

    max_fails: int | None = None
    backoff: Backoff | float = Backoff()
    max_pending = 10_000
    dead_letter_stream: str | None = None

    _storm: Any

    def on_ack(self, message: Message, /) -> None:
        """The message's whole tree was processed."""

    def on_fail(self, message: Message, /) -> None:
        """An attempt failed or timed out. The replay needs nothing from you."""

    def on_give_up(self, message: Message, /) -> None:
        """The message failed after `max_fails` replays."""

    @property
    def unacked_tuples(self) -> Mapping[Any, Entry]:
        """A view of the cache: (values, stream, direct task, False) by message id."""
        return Unacked(self._storm.policy)

    @property
    def failed_tuples(self) -> Counter[Any]:
        """How often each cached message has been replayed, by id."""
        messages = [*self._storm.policy.failing, *self._storm.policy.messages()]
        return Counter({message.id: message.attempts - 1 for message in messages if message.attempts > 1})

    def _released(self, message: Message, acked: bool) -> None:
        """For sources: the message has left the cache, and its dead letter too if it had one."""

    def _make_policy(self, loop: SpoutLoop) -> RetryCache:
        return RetryCache(loop)


class RetryCache(SpoutPolicy):
    spout: ReliableSpout

    def __init__(self, loop: SpoutLoop) -> None:
        super().__init__(loop)
        self.cached = self.replays = self.give_ups = 0
        self.waiting: deque[Message] = deque()
        # Lets `fail` look up its message even on the last attempt, when that has left the cache.
        self.failing: list[Message] = []
        self._backing_off: list[tuple[float, int, Message]] = []
        self._numbers = itertools.count(1)
        self._room = threading.Event()
        self._newest_bytes = 0
        self._clock = self.session.clock
        self._timeout = self.session.handshake.message_timeout
        self._apply_settings()
        self.loop.metrics.build_in(metrics.Gauge, "cached", lambda: self.cached)
        self.loop.metrics.build_in(metrics.Counter, "replays", lambda: self.replays)
        self.loop.metrics.build_in(metrics.Counter, "give_ups", lambda: self.give_ups)

    def start(self) -> None:
        super().start()
        self._apply_settings()  # Again, since `initialize` may have changed them.

    def _apply_settings(self) -> None:
        spout, handshake = self.spout, self.session.handshake
        check_settings(spout, max_pending=COUNT, max_fails=optional(COUNT_FROM_0), backoff=BACKOFF)
        self._backoff = spout.backoff if isinstance(spout.backoff, Backoff) else Backoff(spout.backoff)
        self._dead_letters = (
            self.loop.routes[spout.dead_letter_stream, None] if spout.dead_letter_stream else None
        )
        most = min(spout.max_pending, int(handshake.number("topology.max.spout.pending", spout.max_pending)))
        self.window = Window(self._timeout, max(1, int(handshake.number(MIN_PENDING_KEY, 1))), most)

    def messages(self) -> list[Message]:
        return [*self.loop.in_flight.values(), *self.waiting, *(entry[2] for entry in self._backing_off)]

    def has_room(self) -> bool:
        waiting = len(self.waiting)
        ahead = waiting >= READ_AHEAD or waiting * self._newest_bytes >= READ_AHEAD_BYTES
        return self.cached < self.spout.max_pending and not ahead

    def must_wait(self) -> bool:
        """Whether the calling thread's emit waits. A handler may be waiting for that thread in turn."""
        return self.cached >= self.spout.max_pending

    def emit(
        self, route: Route, encoded: Encoded, tup_id: Hashable | None, need_task_ids: bool
    ) -> list[int] | None:
        in_turn = threading.get_ident() == self.session.loop_thread
        while not in_turn and self.must_wait():
            self._room.clear()
            if self.must_wait():
                self._room.wait()
        if self.failing and in_turn and tup_id == self.failing[0].id:
            self.session.reporter.warn_once(
                f"{type(self.spout).__name__}.fail emits the message again, but a ReliableSpout replays it "
                "already, so every fail doubles it: take that emit out."
            )
        message = Message(next(self._numbers) if tup_id is None else tup_id, route, encoded, self._clock)
        self.cached += 1
        if need_task_ids or (in_turn and not self.waiting and len(self.loop.in_flight) < self.window.size):
            return self._attempt(message, message._born, need_task_ids)
        self.waiting.append(message)
        self._newest_bytes = len(encoded)
        return None

    def _attempt(self, message: Message, now: float, need_task_ids: bool = False) -> list[int] | None:
        message.attempts += 1
        message._sent = now
        message._place = len(self.loop.in_flight) + 1
        return self.loop.send(message._route, message._encoded, message, need_task_ids)

    def _announce_room(self) -> None:
        if not self._room.is_set() and self.has_room():
            self._room.set()

    def on_next(self) -> None:
        now, room = self._clock(), self.window.size - len(self.loop.in_flight)
        while room > 0 and self._backing_off and self._backing_off[0][0] <= now:
            self.replays += 1
            self._attempt(heapq.heappop(self._backing_off)[2], now)
            room -= 1
        while room > 0 and self.waiting:
            self._attempt(self.waiting.popleft(), now)
            room -= 1
        if room > 0 and self.has_room():
            super().on_next()
        self._announce_room()

    def on_acks(self, tokens: list[Message]) -> None:
        spout, call, now = self.spout, self.loop.call, self._clock()
        for token in tokens:
            self.window.on_ack(now - token._sent, token._place, self.cached - len(self._backing_off))
            self.cached -= 1
            if token._stands_for is not None:
                spout._released(token._stands_for, False)
                continue
            spout._released(token, True)
            call(spout.ack, token.id)
            call(spout.on_ack, token)
        self._announce_room()

    def on_fail(self, token: Message) -> None:
        spout, now = self.spout, self._clock()
        token.timed_out = now - token._sent >= self._timeout
        if token.timed_out:
            self.window.on_timeout()
            self.session.reporter.warn(
                f"Message {token.id!r:.100} failed after {now - token._sent:.1f} s, so it probably timed out "
                f"(topology.message.timeout.secs is {self._timeout:g}): a bolt is slow, or did not ack it."
            )
        is_dead_letter = token._stands_for is not None
        giving_up = not is_dead_letter and spout.max_fails is not None and token.attempts > spout.max_fails
        if giving_up:
            self._give_up(token)
        else:
            due = now + self._backoff.delay(token.attempts)
            heapq.heappush(self._backing_off, (due, self.loop.failed, token))
        if not is_dead_letter:
            self.failing = [token]
            try:
                self.loop.call(spout.fail, token.id)
            finally:
                self.failing = []
            self.loop.call(spout.on_fail, token)
        if giving_up:
            self.loop.call(spout.on_give_up, token)
            self._announce_room()

    def _give_up(self, message: Message) -> None:
        self.give_ups += 1
        route, values = self._dead_letters, message.values
        if route and not route.unheard and (route.fields is None or len(route.fields) == len(values)):
            letter = Message(message.id, route, message._encoded, self._clock)
            letter._stands_for = message
            self._attempt(letter, letter._born)  # It takes the failed message's place in the window.
            return
        self.cached -= 1
        text = f"Gave up on message {message.id!r} after {message.attempts} attempt(s). Values: {values!r}"
        if route:
            text += f" (the stream {route.stream!r} has no subscriber, or other fields)"
        self.session.reporter.error(text, only_record=True)
        self.spout._released(message, False)

    def status(self) -> dict[str, Any]:
        return {"open": self.cached}
