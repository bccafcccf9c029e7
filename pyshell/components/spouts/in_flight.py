"""How many messages a reliable spout may have in flight. No I/O: times are passed in.

Too many queue before a slow bolt until they time out, and their replays queue behind the stale copies.
Too few starve a batch or a remote call, where waiting is not queueing. Latency alone cannot tell the two
apart, so the limit changes once per round, and learns from what the change did:

1. Latency that follows the limit is queueing. The queue is kept short, so that it still drains in time
   if the bolt turns much slower.
2. Latency that stays when the limit changes is the topology's own. The limit then grows quickly.
3. While neither is known, the limit grows only as far as is safe if all latency is queueing.
4. Timeouts halve the limit. A fail that comes in time says nothing about load, but earns no growth.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

# Parts of the message timeout.
_NEGLIGIBLE = 0.005
_SAFE = 0.66
_TOO_SLOW = 0.75
# A few messages time out whatever the load, such as those that a bolt forgets to ack.
_TOLERATED_TIMEOUTS = 0.06
# Two rounds are compared once their sizes differ by this factor, so that noise does not pass for a trend.
_COMPARABLE = 1.8
# A queue that other spouts keep long can pass for rule 2. So for this many timeouts after a queue or a flood
# was seen, that rule is not trusted with long latencies.
_DISTRUST = 40


class Round:
    """Follows the messages that were in flight at one moment, until nine in ten of them are settled.

    Slow messages stay in flight longest, so they set a round's pace however many quick ones pass them.
    """

    def __init__(self, size: int, start: float, sent_by: float) -> None:
        self.size = self.left = size
        self.stragglers = size // 10
        self.start = self.last_ack = start
        self.sent_by = sent_by
        self.acked = 0
        self.total_latency = 0.0
        # These two also count messages that were sent later.
        self.all_acks = self.all_timeouts = 0
        # When the round first ran late, and how many were left then.
        self.late: tuple[float, int] | None = None
        self.forecast = 0.0

    def duration(self) -> float:
        """Seconds for all its messages, at the pace so far."""
        return max((self.last_ack - self.start) * self.size / (self.size - self.left), self.forecast, 1e-6)

    def mean_latency(self) -> float:
        return self.total_latency / max(self.acked, 1)


class InFlightLimit:
    """The limit, `size`, and the rules that move it.

    Args:
        timeout: The message timeout, in seconds.
        least: The lowest limit, which always holds.
        most: A ceiling that always holds, also against `least`.
        wanted: How many the bolts need before they ack any. It gives way if it floods a slow bolt.
    """

    def __init__(self, timeout: float, least: int, most: int, wanted: int = 0) -> None:
        self._timeout = timeout
        self._least, self._most = min(max(least, 2), most), most
        self._wanted = min(wanted, most)
        # A bolt that takes a second per tuple gets through this many in time.
        self._modest = max(int(timeout), self._least)
        self.size = min(max(self._modest, wanted), most)
        self._round: Round | None = None
        self._last_settled, self._last_in_flight = -math.inf, 0
        # The size and latency of the round that later ones are compared with.
        self._reference: tuple[int, float] | None = None
        self._own_latency = 0.0
        self._queueing = self._growing_freely = self._in_transition = False
        self._rounds_since_growth = math.inf
        self._next_round = self._backlog_until = self._distrust_until = -math.inf

    def on_acks(self, sent: Sequence[float], now: float, in_flight: int) -> None:
        """Messages that were sent at these times are acked, which leaves `in_flight` others."""
        current = self._round or self._begin(sent, now, in_flight)
        if current is None:
            return
        current.all_acks += len(sent)
        sent_by = current.sent_by
        followed = [at for at in sent if at <= sent_by][: current.left]
        if not followed:
            return
        current.left -= len(followed)
        current.acked += len(followed)
        current.total_latency += now * len(followed) - sum(followed)
        current.last_ack = now
        if not current.left or (
            now - current.start > self._timeout * _NEGLIGIBLE
            and (current.left <= current.stragglers or self._is_hopeless(current, now))
        ):
            self._end(current, now, in_flight)

    def on_fail(self, sent: float, now: float, in_flight: int) -> None:
        """As `on_acks`, for one message that failed or timed out."""
        current = self._round or self._begin([sent], now, in_flight)
        if current is None:
            return
        current.all_timeouts += now - sent >= self._timeout
        if sent <= current.sent_by:
            current.left -= 1
            if current.left <= current.stragglers:
                self._end(current, now, in_flight)

    def _begin(self, sent: Sequence[float], now: float, in_flight: int) -> Round | None:
        """Begins a round once the spout has sent again, so that it measures the new limit."""
        if in_flight + len(sent) > self._last_in_flight and now >= self._next_round:
            self._round = Round(in_flight + len(sent), max(min(sent), self._last_settled), now)
        self._last_settled, self._last_in_flight = now, in_flight
        return self._round

    def _is_hopeless(self, current: Round, now: float) -> bool:
        """Whether acks trickle so slowly that the rest will time out. Waiting would add to the queue."""
        timeout, is_first = self._timeout, self._reference is None
        if now - current.start < max(timeout / (2 if is_first else 4), self._own_latency):
            return False
        if is_first and current.all_acks > 1.02 * current.acked:  # No queue lets later messages pass.
            return False
        since, left = current.late = current.late or (now, current.left)
        if (
            now - since < timeout / 10
            or left - current.left < (10 if is_first else 3)
            or current.all_timeouts
        ):
            return False
        duration = now - current.start + current.left * (now - since) / (left - current.left)
        if duration < max(timeout * (2.5 if is_first else 1.5), 2.5 * self._own_latency):
            return False
        current.forecast = duration
        return True

    def _end(self, ended: Round, now: float, in_flight: int) -> None:
        timeout = self._timeout
        # The mean shows the wait behind other spouts' messages, but after a cut it tells of the old limit.
        latency = max(ended.duration(), 0 if self._in_transition else ended.mean_latency())
        silent = ended.all_timeouts > ended.all_acks
        # Storm fails overdue messages in one go per timeout, so a short round can get more than its share.
        share = min(1, (now - ended.start) / timeout)
        timed_out = silent or ended.all_timeouts * share > ended.all_acks * _TOLERATED_TIMEOUTS
        overshot = latency > timeout / 3 if timed_out else latency > max(self._too_slow(), timeout)
        if overshot and self._rounds_since_growth < 2 and (timed_out or self._own_latency < timeout):
            self._distrust_until = now + _DISTRUST * timeout
            self._own_latency = min(self._own_latency, timeout / 3)

        size: float = self.size
        if timed_out:
            self._growing_freely = False
            # Silence may be a bolt that waits for more, unless a known backlog explains it.
            floor = self._wanted if now > self._backlog_until else 0
            if not silent and latency < self._too_slow():
                floor = max(floor, min(self.size, self._modest))
            size = max(size / 2, floor)
        elif ended.acked and not self._in_transition:
            size = self._choose(ended, latency, now, self._learn(ended, latency, now))

        size = max(self._least, min(round(size), self._most))
        # The next round still holds messages that waited behind the old queue, so it teaches nothing.
        self._in_transition = silent or size < self.size * 0.9 or (timed_out and self._in_transition)
        self._rounds_since_growth = 0 if size > self.size else self._rounds_since_growth + 1
        if ended.all_acks > 2 * ended.acked:  # Most are quick, so new room takes time to fill with slow ones.
            self._next_round = now + min(latency, timeout) / 5
        self.size, self._round = size, None
        self._last_settled, self._last_in_flight = now, in_flight

    def _too_slow(self) -> float:
        return max(self._timeout * _TOO_SLOW, self._own_latency * 1.35)

    def _learn(self, ended: Round, latency: float, now: float) -> int:
        """Tells queueing from the topology's own latency. Returns the limit, with any needless cut undone."""
        size, trusted = self.size, now > self._distrust_until
        overtaken = ended.all_acks > 1.2 * ended.acked  # A queue lets messages out one by one and in order.
        if self._reference is None:
            self._reference = ended.size, latency
            if ended.left <= ended.stragglers:
                self._own_latency = latency
                self._growing_freely = overtaken or ended.mean_latency() > 0.8 * ended.duration()
        old_size, old_latency = self._reference
        size_change, latency_change = math.log(ended.size / old_size), math.log(latency / old_latency)
        if abs(size_change) >= math.log(_COMPARABLE) and ended.size >= size / 2:
            self._reference = ended.size, latency
            follows = latency_change / size_change
            self._growing_freely = abs(follows) < 0.35 and (trusted or latency < self._timeout / 3)
            if self._growing_freely:
                self._own_latency, self._queueing = latency, False
                size = max(size, old_size)
            elif follows > 0.7:
                self._own_latency, self._queueing = min(self._own_latency, latency / 2, old_latency / 2), True
                if ended.all_acks < 2 * ended.acked:  # Otherwise a few slow messages made it look so.
                    self._distrust_until = now + _DISTRUST * self._timeout
        elif abs(latency_change) > 0.4 and abs(size_change) < 0.22:  # The load has changed.
            self._reference = ended.size, latency
        # Acks that come after the timeout, while nothing times out, show that a bolt extends it.
        extended = overtaken and ended.mean_latency() > self._timeout and not ended.all_timeouts
        cannot_fall = self.size <= self._least and latency > self._too_slow()
        if (extended and not self._queueing) or (cannot_fall and trusted):
            self._own_latency, self._growing_freely = latency, True
        if latency > self._own_latency * 1.25:
            self._growing_freely = False
        return size

    def _choose(self, ended: Round, latency: float, now: float, size: float) -> float:
        timeout, own = self._timeout, self._own_latency
        short_queue = 2.5 * own + timeout * _NEGLIGIBLE if self._queueing else math.inf
        if latency > self._too_slow():
            size = min(size, ended.size * min(0.8, max(timeout / 2, own) / latency) + 1)
            if latency > timeout:
                self._backlog_until = now + latency + 2 * timeout
            else:
                size = max(size, min(self.size, self._wanted))
        elif latency > short_queue:
            floor = max(self._wanted, self._modest)
            size = min(size, max(ended.size * min(0.8, short_queue / latency), size / 2, floor))
            self._queueing = size > floor
        else:
            if self._growing_freely:
                growth = min(3, 1.5 * timeout / latency) if latency < timeout else 2
            else:
                growth = min(2, max(1.12, min(timeout * _SAFE, short_queue) / latency))
            # The one more lets a spout with a small share catch up with the others.
            size = max(size, ended.size * ended.acked / (ended.size - ended.left) * growth + 1)
        if latency < timeout and ended.size >= self.size / 2:  # The bolts can do with this many.
            self._wanted = min(self._wanted, self.size)
        return size
