"""By event time, a failure in the handler or further down has the window computed again, whole."""

import datetime as dt
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyshell import FailTuple
from pyshell.components.bolts import closed_windows
from pyshell.testing import BoltHarness
from tests.components.test_windowed import FIELDS, Names, brute_force, names, quick, shapes, start, warnings


def with_a_closed_window(**settings):
    bolt = start(window_seconds=10, time_field="time", **settings)
    for values in (["a", 1], ["b", 2], ["next", 12]):
        bolt.feed(values)
    return bolt


def first_windows(bolt):
    return [(emit.values[2], names(emit.anchors)) for emit in bolt.emits if emit.values[0] == 0]


def test_a_result_that_failed_further_down_is_computed_once_more():
    bolt = with_a_closed_window()
    bolt.feed(["b", 2])
    assert names(bolt.unsettled) == ["next", "b"]
    bolt.feed(["a", 1])
    assert first_windows(bolt) == [(["a", "b"], ["a", "b"])] * 2
    assert names(bolt.unsettled) == ["next"] and bolt.metrics["pyshell.late"] == 0


def test_one_replay_alone_gives_the_whole_result_again():
    bolt = with_a_closed_window()
    replay = bolt.feed(["b", 2])
    bolt.advance(15)
    assert first_windows(bolt)[1:] == [(["a", "b"], ["b"])] and replay in bolt.acked
    # It may as well have been a late tuple that equals an earlier one.
    assert bolt.metrics["pyshell.late_repeats"] == 1 and "taken for a replay" in warnings(bolt)


def test_a_failed_window_is_computed_again_though_its_replays_differ():
    bolt = start(window_seconds=10, time_field="time", reraise=False)
    for values in (["bad", 1], ["b", 2], ["next", 12], ["mended", 1], ["b", 2]):
        bolt.feed(values)
    assert first_windows(bolt) == [(["mended", "b"], ["mended", "b"])]
    assert bolt.metrics["pyshell.late"] == bolt.metrics["pyshell.late_repeats"] == 0


@pytest.mark.parametrize("auto_ack", [True, False])
def test_what_is_truly_late_is_acked_counted_and_reported(auto_ack):
    bolt = with_a_closed_window(auto_ack=auto_ack)
    late = [bolt.feed(["stranger", 2]) for _ in range(10)]
    assert bolt.acked[-10:] == late and bolt.metrics["pyshell.late"] == 10
    assert ["(1 late so far)" in bolt.errors[0], "(10 late so far)" in bolt.errors[1]] == [True, True]


def test_closed_windows_are_forgotten_in_time():
    bolt = with_a_closed_window()
    bolt.advance(151)
    bolt.feed(["c", 25])
    bolt.feed(["d", 35])
    bolt.feed(["a", 1])
    assert bolt.metrics["pyshell.late"] == 1


def test_past_the_byte_limit_only_failed_windows_are_kept(monkeypatch):
    monkeypatch.setattr(closed_windows, "MAX_BYTES", 0)
    bolt = start(window_seconds=10, time_field="time", reraise=False)
    for values in (["bad", 1], ["a", 11], ["b", 21], ["c", 31], ["bad", 1], ["a", 11]):
        bolt.feed(values)
    assert names(bolt.failed) == ["bad", "bad"] and bolt.metrics["pyshell.late"] == 1


def test_an_aware_datetime_is_an_event_time():
    bolt = start(window_seconds=10, time_field="time")
    for second in (1, 12):
        bolt.feed(["a", dt.datetime.fromtimestamp(second, dt.timezone.utc)])
    assert bolt.values() == [[0, 10, ["a"]]]


def test_a_group_key_is_not_ignored_in_silence():
    assert "never calls" in warnings(start(window_count=2, group_key=lambda tup: 1))


@quick
@given(shapes, st.lists(st.integers(0, 4), min_size=1, max_size=15), st.integers())
def test_through_failures_and_replays_every_result_is_right_and_none_is_missing(shape, steps, seed):
    (size, slide), chance, faults = shape, random.Random(seed), iter(range(8))

    def unlucky():
        return chance.random() < 0.3 and next(faults, None) is not None

    class Flaky(Names):
        def process_window(self, window):
            if unlucky():
                raise FailTuple
            super().process_window(window)

    bolt = BoltHarness(Flaky(window_seconds=size / 10, slide=slide / 10, time_field="time"), FIELDS)
    times = {name: sum(steps[: name + 1]) for name in range(len(steps))}
    unsent, to_replay, dead, delivered, judged = list(times), [], set(), [], 0
    while unsent or to_replay or bolt.unsettled:
        if to_replay and (not unsent or chance.random() < 0.5):
            name = to_replay.pop(chance.randrange(len(to_replay)))
            bolt.feed([name, times[name] / 10])
        elif unsent:
            bolt.feed([unsent[0], times[unsent.pop(0)] / 10])
        else:
            bolt.advance(5)
        lost = bolt.failed
        for emit in bolt.emits[judged:]:
            judged += 1
            if unlucky():
                lost += emit.anchors
            else:
                delivered.append(emit.values)
        # A spout hears of each attempt's failure once.
        for tup in lost:
            if tup.id not in dead:
                dead.add(tup.id)
                to_replay.append(tup["name"])
    assert set(map(repr, delivered)) == set(map(repr, brute_force(times, size, slide)))
    assert bolt.metrics["pyshell.late"] == 0 and not bolt.timed_out
