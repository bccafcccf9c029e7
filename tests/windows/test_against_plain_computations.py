"""Inputs come out of order, with replays, failing handlers and restarts. The answer stays the plain one."""

import math
import random
from collections import namedtuple

import pytest

from tests.windows import plain
from tests.windows.bolts import Collect, Pair, start

Event = namedtuple("Event", "key time id side")
SEEDS = range(8)


def make_events(choose, unit, sides=(None,)):
    """Times are on a grid, so that many fall on an edge. Some are before 1970."""
    first = choose.choice([-40, 0, round(1_700_000_000 / unit)])
    times = [round((first + choose.randrange(120)) * unit, 3) for _ in range(60)]
    return [Event(choose.choice("abc"), time, at, choose.choice(sides)) for at, time in enumerate(times)]


def flaky(kind, choose, *handlers):
    """A handler that has done its work raises now and then."""

    def wrap(handler):
        def wrapped(*arguments):
            result = handler(*arguments)
            if choose.random() < 0.05:
                raise RuntimeError("bad luck")
            return result

        return wrapped

    return type("Flaky", (kind,), {name: wrap(getattr(kind, name)) for name in handlers})


def run(choose, make_bolt, events, disorder):
    """The watermark is as high as it may be: at the oldest event that is yet to be acked."""
    bolt, done = start(make_bolt(), reraise=False), []
    waiting = sorted(events, key=lambda event: event.time + choose.uniform(0, disorder))
    while waiting:
        event = waiting.pop(0)
        tup = bolt.feed(event[:3], component=event.side)
        while tup in bolt.failed:
            assert len(bolt.failed) < 500, bolt.errors
            tup = bolt.replay(tup)
        done.append(tup)
        if choose.random() < 0.1:
            bolt.replay(choose.choice(done))
        if choose.random() < 0.05:
            bolt.restart(make_bolt())
        if waiting and choose.random() < 0.4:
            bolt.advance_event_time(min(each.time for each in waiting))
    assert bolt.emits, "nothing came out before the end"
    bolt.advance_event_time(max(event.time for event in events) + 1000)
    bolt.advance(20)  # For timers that failed.
    assert (bolt.states, bolt.values("late")) == ({}, [])
    return bolt


def rows(windows):
    return sorted([*window, sorted(event.id for event in events)] for window, events in windows.items())


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("size", "slide", "unit"), [(10, 10, 1), (12, 4, 0.5), (10, 3, 1), (0.7, 0.1, 0.05)])
def test_tumbling_and_sliding_windows(seed, size, slide, unit):
    choose = random.Random(seed)
    events, kind = make_events(choose, unit), flaky(Collect, choose, "add", "on_window")
    bolt = run(choose, lambda: kind(window_seconds=size, slide=slide), events, 30 * unit)
    assert sorted(bolt.values()) == rows(plain.fixed_windows(events, size, slide))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("gap", [1, 4, 7.5])
def test_sessions(seed, gap):
    choose = random.Random(seed)
    events, kind = make_events(choose, 1), flaky(Collect, choose, "add", "merge", "on_window")
    bolt = run(choose, lambda: kind(session_gap=gap), events, 30)
    assert sorted(bolt.values()) == rows(plain.sessions(events, gap))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("within", [0, 3, 20])
def test_a_join(seed, within):
    choose = random.Random(seed)
    events, kind = make_events(choose, 1, ["left", "right"]), flaky(Pair, choose, "on_match", "on_unmatched")
    bolt = run(choose, lambda: kind(within=within), events, choose.choice([0, 30]))
    sides = ([event for event in events if event.side == side] for side in ("left", "right"))
    pairs, alone = plain.joined(*sides, within)
    assert sorted(bolt.values()) == sorted([a.id, b.id] for a, b in pairs)
    assert sorted(bolt.values("unmatched")) == sorted([event.side, event.id] for event in alone)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("settings", [{"window_seconds": 10, "slide": 5}, {"session_gap": 5}])
def test_a_late_input_is_in_no_window_and_every_other_is_in_all_of_its_own(seed, settings):
    choose, bolt, watermark, may_be_late = random.Random(seed), start(Collect(**settings)), -math.inf, set()
    events = sorted(make_events(choose, 1), key=lambda event: event.time + choose.uniform(0, 30))
    for event in events:
        bolt.feed(event[:3])
        may_be_late |= {event.id} if event.time < watermark else set()
        bolt.advance_event_time(watermark := max(watermark, event.time - 5))
    bolt.finish()
    late = {values[2] for values in bolt.values("late")}
    assert set() < late <= may_be_late
    kept = [event for event in events if event.id not in late]
    wanted = plain.sessions(kept, 5) if "session_gap" in settings else plain.fixed_windows(kept, 10, 5)
    assert sorted(bolt.values()) == rows(wanted)
