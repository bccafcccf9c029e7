"""What a spout says of its sequences, and what a bolt makes of several."""

import math
from types import SimpleNamespace

import pytest

from pyshell import Position, UsageError
from pyshell.components.spouts.sequences import Sequences
from pyshell.state.pulses import Pulses, Source


class Spout:
    def __init__(self, **settings):
        self.now, self.warnings, self.count = 1e6, [], 0
        settings = SimpleNamespace(**{"lag": 5, "idle_after": 60, "idle_follows_clock": False, **settings})
        self.sequences = Sequences("spout", lambda: self.now, self.warnings.append, settings)

    def read(self, *times, settle=True):
        for time in times:
            self.count += 1
            ticket = self.sequences.open(Position("file", self.count), time)
            if settle:
                ticket.close()
        return ticket

    def report(self, after=0, caught_up=True, finished=False):
        for _ in range(after):
            self.now += 1
            self.sequences.reports(caught_up)
        [(_, *said)] = self.sequences.reports(caught_up, finished)
        return tuple(said)


def test_an_unsettled_message_holds_the_floor_and_the_watermark():
    spout = Spout()
    spout.read(100)
    stuck = spout.read(101, settle=False)
    spout.read(200, 201)
    assert spout.report(after=1000) == spout.report(after=1000) == (2, 101, "active")
    stuck.close()
    assert spout.report()[:2] == (4, 196)


@pytest.mark.parametrize("absurd", [[9e5], [1.05e6], [1e12, 1e12]], ids=["past", "future", "milliseconds"])
def test_an_absurd_time_does_not_move_the_watermark(absurd):
    spout = Spout()
    spout.read(100, 101, *absurd)
    assert spout.report()[1] <= 96
    spout.read(102, 103)
    assert spout.report()[1] == 97
    assert len(spout.warnings) == (2 if len(absurd) == 2 else 0)


def test_the_last_time_counts_after_a_pause_unless_it_is_in_the_future():
    spout = Spout()
    spout.read(100, 500)
    assert (spout.report()[1], spout.report(after=1)[1]) == (95, 495)
    spout.read(spout.now + 3600)
    spout.report()
    assert spout.report(after=1)[1] == 495


def test_a_sequence_is_idle_only_after_a_while_with_nothing_to_read():
    spout = Spout()
    spout.read(100)
    spout.report()
    assert spout.report(after=600, caught_up=False)[2] == "active"
    assert spout.report(after=59)[2] == "active"
    assert spout.report(after=1) == (1, 95, "idle")
    assert spout.report(finished=True) == (1, 95, "finished")


def test_an_idle_sequence_may_follow_the_clock():
    spout = Spout(idle_follows_clock=True)
    assert spout.report(after=59) == (None, None, "active")
    assert spout.report(after=1) == (None, spout.now - 5, "active")


def test_each_process_has_a_sequence_of_its_own_for_messages_with_no_position():
    first, second = (Spout().sequences.open("id", None).stamp("default") for _ in range(2))
    assert first[1:] == second[1:] and first[0] != second[0]


@pytest.mark.parametrize(
    "position", [("a", -1), ("a", 1.5), ("a", 2**63), (7, 1), ("", 1), ("a\0", 1), ([], 1)]
)
def test_a_position_that_cannot_be_stored_is_refused(position):
    with pytest.raises(UsageError, match="A Position's"):
        Spout().sequences.open(Position(*position), None)


def test_numbers_that_fall_get_a_warning():
    spout = Spout()
    for number in (5, 5, 3):
        spout.sequences.open(Position("file", number), None)
    assert ["Numbers must rise" in warning for warning in spout.warnings] == [True]


def time_of(*tasks, is_outbox=False):
    pulses = Pulses({"spout": Source(2, True, is_outbox)})
    for task, reports in enumerate(tasks):
        pulses.hear("spout", task, [(name, None, watermark, status) for name, watermark, status in reports])
    return pulses.time()


UNKNOWN = (-math.inf, "active")


@pytest.mark.parametrize(
    ("tasks", "time"),
    [
        ([[("a", 5, "active")]], UNKNOWN),
        ([[("a", 5, "active")], [("b", 3, "active")]], (3, "active")),
        ([[("a", 5, "active")], [("b", None, "active")]], UNKNOWN),
        ([[("a", 5, "active")], [("b", 3, "idle"), ("c", 1, "finished")]], (5, "active")),
        ([[("a", 5, "idle")], [("b", 3, "finished")]], (5, "idle")),
        ([[("a", 5, "finished")], [("b", 3, "finished")]], (5, "finished")),
        ([[("a", 5, "active"), ("b", None, "elsewhere")], [("b", 7, "active")]], (5, "active")),
        ([[("a", 5, "active"), ("b", None, "elsewhere")], [("b", None, "elsewhere")]], UNKNOWN),
    ],
)
def test_event_time_is_the_least_watermark_of_all_that_may_have_more(tasks, time):
    assert time_of(*tasks) == time


def test_an_outbox_is_idle_only_when_all_its_tasks_are():
    tasks = [("0", 5, "active"), ("2", 1, "retired")], [("1", 3, "idle")]
    assert time_of(*tasks, is_outbox=True) == (3, "active")


def test_tasks_that_share_a_sequence_by_mistake_are_all_waited_for():
    pulses = Pulses({"spout": Source(2, False)})
    pulses.hear("spout", 0, [("spout/file", 100, None, "active")])
    assert pulses.floors() == {}
    pulses.hear("spout", 1, Spout().sequences.reports(True))
    assert pulses.floors() == {}
    pulses.hear("spout", 1, [("spout/file", 1, None, "active")])
    assert (pulses.floors(), pulses.shared) == ({"spout/file": 1}, {"spout/file"})
