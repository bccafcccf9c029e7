"""The spout that replays what fails, as users subclass it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from pyshell.components.pystorm import Entry, Unacked
from pyshell.components.spouts.cache import RetryCache
from pyshell.components.spouts.loop import SpoutLoop
from pyshell.components.spouts.message import Message
from pyshell.components.spouts.retry import Backoff
from pyshell.components.spouts.spout import Spout


class ReliableSpout(Spout):
    """Caches every emit until it is acked, and replays it when it fails.

    Attributes:
        max_fails: Replays before a message is given up. None never gives up.
        backoff: The wait before each replay. A number is the first wait in seconds.
        max_pending: How many messages may be cached.
        max_pending_bytes: How many bytes of encoded values may be cached. Half of them may be in flight.
        dead_letter_stream: The stream for messages that are given up.
        time_field: For the stateful bolts below, the field with the event time: seconds or an aware datetime.
        lag: By how many seconds one sequence's event times may be out of order.
        idle_after: After how many seconds with nothing to read a sequence stops holding event time back.
        idle_follows_clock: Whether an idle sequence's event time moves on with the clock.
    """

    max_fails: int | None = None
    backoff: Backoff | float = Backoff()
    max_pending = 10_000
    max_pending_bytes = 128 * 2**20
    dead_letter_stream: str | None = None
    time_field: str | None = None
    lag: float = 0
    idle_after: float = 60
    idle_follows_clock = False

    _storm: Any

    def on_ack(self, message: Message, /) -> None:
        """The message's whole tree was processed."""

    def on_fail(self, message: Message, /) -> None:
        """An attempt failed or timed out. The replay needs nothing from you."""

    def on_give_up(self, message: Message, /) -> None:
        """The message failed after `max_fails` replays, or its data is bad: `message.reason` says which."""

    @property
    def unacked_tuples(self) -> Mapping[Any, Entry]:
        """A view of the cache: (values, stream, direct task, False) by message id."""
        return Unacked(self._storm.policy)

    @property
    def failed_tuples(self) -> Counter[Any]:
        """How often each cached message has been replayed, by id."""
        messages = [*self._storm.policy.failing, *self._storm.policy.messages()]
        return Counter({message.id: message.attempts - 1 for message in messages if message.attempts > 1})

    def _make_policy(self, loop: SpoutLoop) -> RetryCache:
        return RetryCache(loop)
