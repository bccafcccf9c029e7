"""What our hosts add to multilang: longer timeouts and metrics."""

import numpy
import pytest

from pyshell import Bolt, ReliableSpout, UsageError
from pyshell.testing import BoltHarness, SpoutHarness


class Patient(Bolt):
    def process(self, tup):
        for _ in range(12):
            self.wait(10)
            if tup["reset"]:
                self.reset_timeout(tup)


class Forgetful(Bolt):
    auto_ack = False

    def initialize(self, conf, context):
        self.extend_timeouts_for = 200

    def process(self, tup):
        pass


class Measured(Bolt):
    def initialize(self, conf, context):
        self.words = self.declare_counter("words")
        self.longest = self.declare_gauge("longest")
        self.lookups = self.declare_timer("lookups")

    def process(self, tup):
        self.words.inc(numpy.int64(2))
        self.longest.set(len(tup["word"]))
        with self.lookups.time():
            self.wait(0.5)


def start(component, field, **options):
    harness = BoltHarness(component, [field], **options)
    component.wait = harness.advance
    return harness


def test_reset_timeout_keeps_a_long_tuple_alive():
    bolt = start(Patient(), "reset")
    kept, left = bolt.feed([True]), bolt.feed([False])
    assert (bolt.acked, bolt.timed_out) == ([kept], [left])
    bolt.component.reset_timeout(kept)  # Settled by now, so it must not reach the host.


def test_extension_has_a_limit_so_a_forgotten_tuple_times_out():
    bolt = start(Forgetful(), "x")
    bolt.advance(1)
    tup = bolt.feed([1])
    bolt.advance(200)
    assert bolt.timed_out == []
    bolt.advance(61)
    assert bolt.timed_out == [tup]


def test_metrics_reach_the_host():
    bolt = start(Measured(), "word")
    bolt.feed(["abc"])
    assert bolt.metrics["words"] == 2
    bolt.feed(["ab"])
    assert bolt.metrics == {
        "words": 4,
        "longest": 2,
        "lookups": [0.5, 0.5],
        "pyshell.process.micros": 1_000_000,
        "pyshell.process.inputs": 2,
        "pyshell.restarts": 0,
    }


def test_a_busy_timer_keeps_its_count_in_a_small_frame():
    bolt = start(Measured(), "word")
    for number in range(10_000):
        bolt.component.lookups.record(number)
    seconds = bolt.metrics["lookups"]
    assert len(seconds) == 10_000 and len(set(seconds)) == 256 and max(seconds) > 5000


def test_a_reliable_spout_counts_its_cache_replays_and_give_ups():
    class Twice(ReliableSpout):
        outputs = ["x"]
        max_fails, backoff = 1, 0

        def next_tuple(self):
            pass

    spout = SpoutHarness(Twice())
    spout.component.emit([1]), spout.component.emit([2])
    spout.fail(spout.pending[0])
    spout.fail(*spout.next())
    assert [spout.metrics[f"pyshell.{name}"] for name in ("cached", "replays", "give_ups")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda bolt: [bolt.declare_counter(f"user.{n}") for n in range(300)], "may declare 256"),
        (lambda bolt: bolt.declare_gauge("words"), "a counter already"),
        (lambda bolt: bolt.declare_timer("__emit-count"), "Storm's prefix"),
        (lambda bolt: bolt.declare_timer("a\nb"), "printable"),
        (lambda bolt: bolt.words.inc(0.5), "whole numbers"),
        (lambda bolt: bolt.words.inc(2**64), "62 bits"),
        (lambda bolt: bolt.longest.set(float("nan")), "finite"),
        (lambda bolt: bolt.lookups.record(-1), "duration"),
    ],
)
def test_a_bad_metric_is_refused_in_python(mistake, cause):
    with pytest.raises(UsageError, match=cause):
        mistake(start(Measured(), "word").component)


@pytest.mark.parametrize(
    ("component", "field", "config", "off"),
    [
        (Patient, "reset", {}, "reset_timeout"),
        (Forgetful, "x", {}, "extend_timeouts_for"),
        (Measured, "word", {}, "metrics"),
        (type("Plain", (Bolt,), {"process": lambda *_: None}), "x", {"pyshell.max.restarts": 3}, "restarts"),
    ],
)
def test_under_stock_hosts_the_same_code_runs_with_one_warning(component, field, config, off):
    bolt = start(component(), field, stock_hosts=True, config=config)
    bolt.feed(["a"]), bolt.feed(["b"])
    assert [(level, off in text) for level, text in bolt.logs] == [("warn", True)]
