"""Pairs the tuples of two inputs that have one key and are close in time."""

from __future__ import annotations

import math
from collections.abc import Sized
from functools import cache
from typing import Any

from pyshell.components.hooks import check_result
from pyshell.components.settings import SECONDS_FROM_0, check_settings
from pyshell.errors import UsageError
from pyshell.protocol.tuples import Tuple, named_values
from pyshell.state.timed import TimedBolt

# The items of a stored tuple. VALUES is a dict by field, so that a redeploy may reorder the fields. It stays
# packed, since each input reads all of its key's tuples.
TIME, EXPIRES, MATCHED, COMPONENT, STREAM, VALUES = range(6)


class JoinBolt(TimedBolt):
    """Calls `on_match` for each pair of tuples, one from each of its two inputs, that belong together.

    They do if their keys are equal, and their times differ by at most `within`. The first of `inputs=` is
    the left one. Time is the spouts' event time, or the clock if they have none.

    Attributes:
        within: The seconds, which is also for how long a tuple is stored.
        late_stream: A stream with as many fields as each input, for those behind event time.

    Example:
        ```python
        class Paid(JoinBolt):
            outputs = ["customer", "amount"]
            within = 3600

            def on_match(self, order, payment):
                self.emit([order["customer"], payment["amount"]])

        topology.bolt("paid", Paid(), inputs=[orders.fields("id"), payments.fields("order")])
        ```
    """

    within: float = None  # type: ignore[assignment]

    _KIND = "tuples"

    def on_match(self, left: Tuple, right: Tuple, /) -> None:
        """Handles a pair as soon as both have come. Its emits have the later one's time.

        Args:
            left: From the first input.
            right: From the second input.
        """
        raise NotImplementedError

    def on_unmatched(self, tup: Tuple, /) -> None:
        """Handles a tuple whose time is up, and that was in no pair. By default it does nothing.

        Args:
            tup: Its `component` and `stream` say which input it is from.
        """

    def process(self, tup: Tuple) -> None:
        """Pairs the input with the stored tuples of the other side, and stores it.

        Args:
            tup: The input.
        """
        time, within = self.timestamp, self.within
        if time < self.event_time:  # Some of its partners may have expired.
            self._pass_on_late(tup)
            return
        left, right = self._joined_inputs
        is_left = (tup.component, tup.stream) == left
        other_side = right if is_left else left
        values = _codec().pack(dict(zip(tup.values._positions, tup.values, strict=True)))
        stored, matched = self._stored_entries(), False
        for each in stored:
            is_close = each[TIME] <= time + within and time <= each[TIME] + within
            if is_close and (each[COMPONENT], each[STREAM]) == other_side:
                matched = each[MATCHED] = True
                self.timestamp = max(time, each[TIME])
                pair = (tup, _as_tuple(each)) if is_left else (_as_tuple(each), tup)
                check_result(self.on_match(*pair))  # type: ignore[func-returns-value]
        # A partner exactly `within` later may still come when event time is just there.
        expires = math.nextafter(time + within, math.inf)
        stored.append([time, expires, matched, tup.component, tup.stream, values])
        self.set_timer(expires, event_time=True)

    def on_timer(self, at: float) -> None:
        """Forgets the tuples whose time is up.

        Args:
            at: When they expire.
        """
        stored = self._stored_entries()
        self._keep_only([each for each in stored if each[EXPIRES] != at])
        for each in stored:
            if each[EXPIRES] == at and not each[MATCHED]:
                check_result(self.on_unmatched(_as_tuple(each)))  # type: ignore[func-returns-value]

    def _check_inputs(self, inputs: Sized) -> None:
        if len(inputs) != 2:
            raise UsageError(
                f"{type(self).__name__} joins two inputs, and has {len(inputs)}: give it "
                "inputs=[LEFT.fields(...), RIGHT.fields(...)]."
            )

    def _check_on_start(self, inputs: list[tuple[str, str]]) -> None:
        self._check_inputs(inputs)
        check_settings(self, within=SECONDS_FROM_0)
        self._require_methods("on_match(self, left, right)")
        self._joined_inputs = inputs


@cache
def _codec() -> Any:
    """Imported on first use: `import pyshell` must work on a worker that lacks it."""
    from pyshell.protocol import packed_values

    return packed_values


def _as_tuple(stored: list[Any]) -> Tuple:
    """It has no id and no task, since it was acked long ago."""
    by_field = _codec().unpack(stored[VALUES])
    values = named_values(tuple(by_field), tuple(by_field.values()))
    return Tuple("", stored[COMPONENT], stored[STREAM], -1, values)
