import itertools
import queue
import subprocess
import sys
import time

import pytest

from pyshell import Backoff, ReliableSpout, SourceSpout, Spout, UsageError
from pyshell.testing import Emit, SpoutHarness


class Counts(Spout):
    outputs = ["number"]

    def initialize(self, conf, context):
        self.numbers = itertools.count()
        self.heard = []

    def next_tuple(self):
        number = next(self.numbers)
        self.emit([number], tup_id=("number", number))

    def ack(self, tup_id):
        self.heard.append(("ack", tup_id[1]))

    def fail(self, tup_id):
        self.heard.append(("fail", tup_id[1]))

    def activate(self):
        self.heard.append("activate")

    def deactivate(self):
        self.heard.append("deactivate")


class Reads(SourceSpout):
    outputs = ["item"]
    backoff = Backoff(2, jitter=0)

    def __init__(self, items):
        self.items = items

    def source(self):
        for item in self.items:
            yield [item]


def test_acks_and_fails_reach_the_spout_with_its_own_ids():
    spout = SpoutHarness(Counts())
    [first], [second] = spout.next(), spout.next()
    assert first == Emit([0], tup_id=("number", 0))
    spout.fail(second)
    spout.ack(first)
    assert spout.component.heard == ["activate", ("fail", 1), ("ack", 0)]


def test_a_retry_with_backoff_needs_no_sleep():
    spout = SpoutHarness(Reads(["a"]))
    spout.fail(*spout.next())
    spout.advance(1.9)
    assert spout.next() == []
    spout.advance(0.1)
    assert spout.next() == [Emit(["a"], tup_id=1)]


def test_each_message_times_out_at_its_own_time(mocker):
    spout = SpoutHarness(Counts())
    times = []
    mocker.patch.object(spout.component, "fail", lambda tup_id: times.append(spout.now))
    spout.next()
    spout.advance(10)
    spout.next()
    spout.advance(100)
    assert (times, spout.pending) == ([30, 40], [])


def test_nothing_times_out_when_timeouts_are_off():
    spout = SpoutHarness(Counts(), config={"topology.enable.message.timeouts": False})
    emits = spout.next()
    spout.advance(1000)
    assert spout.pending == emits


def test_a_spout_gets_no_turn_at_max_pending_or_while_deactivated():
    spout = SpoutHarness(Counts(), config={"topology.max.spout.pending": 1})
    [first] = spout.next()
    assert spout.next() == []
    spout.deactivate()
    spout.ack(first)
    assert spout.next() == []
    spout.activate()
    assert len(spout.next()) == 1
    assert spout.component.heard == ["activate", "deactivate", ("ack", 0), "activate"]


def test_a_message_is_settled_only_once():
    spout = SpoutHarness(Reads(["a"]))
    [first] = spout.next()
    spout.fail(first)
    spout.advance(2)
    [replay] = spout.next()
    with pytest.raises(UsageError, match="would not ack"):
        spout.ack(first)
    with pytest.raises(UsageError, match=r"ack\(\*emits\)"):
        spout.ack([replay])
    spout.ack(replay)
    assert spout.component.finished


def test_drain_reads_a_source_longer_than_the_window_and_the_queue():
    spout = SpoutHarness(Reads(range(3000)))
    assert [emit.values for emit in spout.drain()] == [[number] for number in range(3000)]
    assert spout.component.finished


def test_drain_refuses_an_endless_spout():
    with pytest.raises(UsageError, match="still emits after 50"):
        SpoutHarness(Counts()).drain(50)


def test_a_turn_waits_for_a_source_that_computes():
    spout = SpoutHarness(Reads(sum(range(2_000_000)) and item for item in "abc"))
    assert len(spout.next()) == 3


def test_a_blocked_source_gives_what_the_test_hands_it():
    items = queue.Queue()
    spout = SpoutHarness(Reads(iter(items.get, None)))
    for number in range(20):
        assert spout.next() == []
        items.put(number)
        assert [emit.values for emit in spout.next()] == [[number]]
    items.put(None)


def test_wait_until_gives_turns_while_a_source_sleeps():
    spout = SpoutHarness(Reads(time.sleep(0.05) or item for item in "ab"))
    spout.wait_until(lambda: len(spout.emits) == 2)
    assert spout.values() == [["a"], ["b"]]


def test_a_sources_exception_reaches_the_test():
    with pytest.raises(ZeroDivisionError):
        SpoutHarness(Reads(1 / number for number in [1, 0])).drain()


def test_an_exception_in_one_hook_loses_no_other_ack(mocker):
    spout = SpoutHarness(Reads("ab"))
    mocker.patch.object(spout.component, "on_ack", side_effect=[ValueError, None])
    with pytest.raises(ValueError):
        spout.ack(*spout.next())
    spout.next()
    assert spout.component.finished


def test_a_restarted_spout_never_hears_of_old_messages():
    spout = SpoutHarness(Counts())
    [old] = spout.next()
    spout.restart(Counts())
    spout.advance(60)
    assert spout.component.heard == ["activate"]
    with pytest.raises(UsageError, match="before a restart"):
        spout.ack(old)


def test_with_no_ackers_every_message_counts_as_acked(mocker):
    class One(ReliableSpout):
        outputs = ["n"]
        on_ack = mocker.Mock()

        def next_tuple(self):
            self.emit([1])

    spout = SpoutHarness(One(), config={"topology.acker.executors": 0})
    assert (spout.next(), spout.pending) == ([Emit([1])], [])
    One.on_ack.assert_called_once()


def test_the_kit_imports_no_test_framework():
    code = "import sys, pyshell.testing; print('pytest' in sys.modules, 'unittest' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False False\n"
