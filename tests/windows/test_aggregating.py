import math
from decimal import Decimal

import pytest

from pyshell import AggregatingBolt, StatefulBolt, UsageError
from pyshell.state import turn
from pyshell.state.aggregating import windows_of
from tests.windows.bolts import Collect, start


def test_an_input_is_acked_at_once_though_its_window_lasts_a_week():
    bolt = start(Collect(window_seconds=7 * 86400))
    tup = bolt.feed(["a", 5, 1])
    bolt.advance(86400)
    bolt.restart(Collect(window_seconds=7 * 86400))
    bolt.advance_event_time(7 * 86400 - 0.001)
    assert (bolt.acked, bolt.values()) == ([tup], [])
    bolt.advance_event_time(7 * 86400)
    assert bolt.values() == [["a", 0, 7 * 86400, [1]]]


def test_without_event_time_windows_follow_the_clock():
    bolt = start(Collect(window_seconds=60), time_field=None, start_time=6050)
    bolt.feed(["a", 0, 1])
    bolt.advance(9)
    bolt.feed(["a", 0, 2])
    assert bolt.values() == []
    bolt.advance(1)
    bolt.feed(["a", 0, 3])
    bolt.advance(60)
    assert bolt.values() == [["a", 6000, 6060, [1, 2]], ["a", 6060, 6120, [3]]]


def test_an_input_between_two_sessions_merges_them_in_order_of_time():
    class Unsorted(Collect):
        def on_window(self, start, end, state):
            self.emit([self.key, start, end, state])

    bolt = start(Unsorted(session_gap=10))
    for time in (18, 0, 9, 28):
        bolt.feed(["a", time, time])
    bolt.finish()
    assert bolt.values() == [["a", 0, 28, [0, 18, 9]], ["a", 28, 38, [28]]]


def test_an_input_behind_event_time_still_counts_while_its_window_is_open():
    bolt = start(Collect(window_seconds=60))
    bolt.advance_event_time(110)
    bolt.feed(["a", 60, 1])
    bolt.replay(bolt.feed(["a", 59, 2]))
    bolt.finish()
    assert (bolt.values(), bolt.values("late")) == ([["a", 60, 120, [1]]], [["a", 59, 2]])
    assert bolt.metrics["pyshell.state.late"] == 1


def test_with_no_late_stream_a_late_input_is_counted_and_reported():
    bolt = start(Collect(window_seconds=60, late_stream=None))
    bolt.advance_event_time(60)
    tup = bolt.feed(["a", 59, 2])
    assert (bolt.acked, bolt.emits, bolt.metrics["pyshell.state.late"]) == ([tup], [], 1)
    assert any("drops ('a', 59, 2)" in text for level, text in bolt.logs if level == "warn")


@pytest.mark.parametrize("absurd", [1.7e12, 1e300, -1e300, 1.7e308])
@pytest.mark.parametrize("settings", [{"window_seconds": 60, "slide": 20}, {"session_gap": 60}])
def test_an_absurd_time_gets_windows_of_its_own(absurd, settings):
    bolt = start(Collect(**settings))
    for number, time in enumerate([absurd, absurd, 0]):
        bolt.feed(["a", time, number])
    bolt.finish()
    assert {tuple(ids) for *_, ids in bolt.values()} == {(0, 1), (2,)}


@pytest.mark.parametrize("end", [0, 3600, -3600, 1_700_002_800])
def test_the_time_of_a_windows_emit_falls_in_the_larger_window_that_ends_with_it(end):
    hour = 3600 * 10**6
    assert windows_of(math.nextafter(end, -math.inf), hour, hour) == [(end - 3600, end)]


def test_windows_do_not_share_an_initial_state():
    class Shared(Collect):
        empty = []

        def initial_state(self):
            return self.empty

    bolt = start(Shared(window_seconds=2, slide=1))
    bolt.feed(["a", 0, 1])
    assert bolt.states == {("a", 1): {"windows": [[-1, 1, [1]]]}, ("a", 2): {"windows": [[0, 2, [1]]]}}


def test_windows_that_are_open_when_the_size_changes_close_as_they_are():
    bolt = start(Collect(window_seconds=60))
    bolt.feed(["a", 100, 1])
    bolt.restart(Collect(window_seconds=120))
    bolt.feed(["a", 101, 2])
    bolt.restart(Collect(session_gap=20))
    bolt.feed(["a", 100, 3])
    bolt.feed(["a", 105, 4])
    bolt.finish()
    assert sorted(bolt.values()) == [["a", 0, 120, [2]], ["a", 60, 120, [1]], ["a", 100, 125, [3, 4]]]


@pytest.mark.parametrize("size", [60, 7 * 86400])
def test_a_wrong_time_in_a_finished_run_makes_nothing_late_in_the_next(size):
    bolt = start(Collect(window_seconds=size))
    bolt.feed(["a", 5, 1])
    bolt.feed(["a", 1000 * 86400, 2])
    bolt.advance_event_time(5)
    bolt.finish()
    bolt.restart(Collect(window_seconds=size))
    bolt.feed(["a", 6, 3])
    bolt.feed(["a", size, 4])
    bolt.finish()
    assert ([ids for *_, ids in bolt.values()], bolt.values("late")) == ([[1], [2], [4]], [["a", 6, 3]])


def test_an_input_reads_only_its_own_window_however_many_are_open(mocker):
    bolt = start(Collect(window_seconds=1))
    for time in range(50):
        bolt.feed(["a", time, time])
    loads = mocker.spy(turn, "unpack")
    bolt.feed(["a", 20, 50])
    assert loads.spy_return_list == [{"windows": [[20, 21, [20, 50]]]}]


def test_a_state_that_cannot_be_stored_in_one_window_changes_none():
    class Spoils(Collect):
        def add(self, state, tup):
            return object() if state else [tup["id"]]

    bolt = start(Spoils(window_seconds=2, slide=1), reraise=False)
    bolt.feed(["a", 1, 1])
    assert [bolt.feed(["a", 0, 2])] == bolt.failed
    bolt.finish()
    assert bolt.values() == [["a", 0, 2, [1]], ["a", 1, 3, [1]]]


def test_an_add_that_forgets_to_return_fails_its_input():
    class Forgets(Collect):
        def add(self, state, tup):
            state.append(tup["id"])

    with pytest.raises(UsageError, match=r"Forgets\.add returned None"):
        start(Forgets(window_seconds=1)).feed(["a", 0, 1])


def test_an_on_window_that_yields_does_not_lose_its_window():
    class Yields(Collect):
        def on_window(self, start, end, state):
            yield state

    bolt = start(Yields(window_seconds=1), reraise=False)
    bolt.feed(["a", 0, 1])
    bolt.advance_event_time(1)
    assert "which nothing runs" in bolt.errors[0] and bolt.states


def test_the_state_of_the_key_is_not_the_users():
    class Meddles(Collect):
        def add(self, state, tup):
            self.state = Decimal(1)

    with pytest.raises(UsageError, match=r"self\.state cannot be used"):
        start(Meddles(window_seconds=1)).feed(["a", 0, 1])


def test_the_state_of_another_kind_of_bolt_is_left_alone():
    class Count(StatefulBolt):
        outputs = Collect.outputs

        def process(self, tup):
            self.state = 5

    bolt = start(Count(), reraise=False)
    bolt.feed(["a", 0, 1])
    bolt.restart(Collect(session_gap=1))
    assert [bolt.feed(["a", 0, 2])] == bolt.failed
    assert "key 'a' holds no windows" in bolt.errors[0] and bolt.states == {"a": 5}


class NoMerge(Collect):
    merge = AggregatingBolt.merge


class NoHandler(Collect):
    on_window = AggregatingBolt.on_window


@pytest.mark.parametrize(
    ("bolt", "message"),
    [
        (Collect(), "one of window_seconds and session_gap"),
        (Collect(window_seconds=1, session_gap=1), "one of window_seconds and session_gap"),
        (Collect(window_seconds="1h"), "window_seconds must be a finite number"),
        (Collect(session_gap=math.inf), "session_gap must be a finite number"),
        (Collect(window_seconds=1, slide=0), "slide must be a finite number"),
        (Collect(window_seconds=1, slide=2), "up to all of it"),
        (Collect(window_seconds=86400, slide=1), "from 1/1500 of window_seconds"),
        (Collect(session_gap=5, slide=1), "do not slide"),
        (Collect(window_seconds=1, state_ttl=5), "state_ttl must be None"),
        (Collect(window_seconds=1, time_field="time"), "set time_field on the spout"),
        (Collect(window_seconds=1, lag=5), "set lag on the spout"),
        (Collect(window_seconds=1, late_stream="tardy"), "tardy"),
        (
            Collect(window_seconds=1, late_stream="default"),
            "has 4 fields, and 'upstream' emits key, time, id",
        ),
        (NoMerge(session_gap=1), r"must define merge\(self, a, b\)"),
        (NoHandler(window_seconds=1), "must define on_window"),
    ],
)
def test_a_mistake_is_named_at_the_start(bolt, message):
    with pytest.raises(UsageError, match=message):
        start(bolt)
