import asyncio

import pytest

from pyshell import BatchingBolt, FailTuple, TicklessBatchingBolt, UsageError
from pyshell.testing import BoltHarness

TICKS = {"topology.tick.tuple.freq.secs": 1}


class Join(BatchingBolt):
    outputs = ["key", "words"]

    def __init__(self, **settings):
        vars(self).update(settings)

    def group_key(self, tup):
        return tup["word"][0]

    def process_batch(self, key, tups):
        if key == "!":
            raise ValueError("no good")
        if key == "?":
            raise FailTuple
        self.emit([key, [tup["word"] for tup in tups]])


def start(bolt, **options):
    return BoltHarness(bolt, ["word"], **options)


def feed(harness, *words):
    return [harness.feed([word]) for word in words]


def warnings(harness):
    return [text for level, text in harness.logs if level == "warn"]


def test_a_full_batch_is_processed_at_once_anchored_to_its_inputs_and_acked():
    bolt = start(Join(batch_size=2))
    ant, bee, ape = feed(bolt, "ant", "bee", "ape")
    (emit,) = bolt.emits
    assert (emit.values, emit.anchors) == (["a", ["ant", "ape"]], [ant, ape])
    assert (bolt.acked, bolt.unsettled) == ([ant, ape], [bee])


def test_each_batch_is_processed_at_its_own_age_with_no_ticks():
    bolt = start(Join(secs_between_batches=2))
    feed(bolt, "ant")
    bolt.advance(1.5)
    feed(bolt, "bee", "ape")
    assert bolt.values() == []
    bolt.advance(0.5)
    assert bolt.values() == [["a", ["ant", "ape"]]]
    bolt.advance(1.5)
    assert bolt.values()[1:] == [["b", ["bee"]]]


def test_a_batch_that_never_fills_is_processed_after_a_second():
    bolt = start(Join(batch_size=100))
    inputs = feed(bolt, "ant")
    bolt.advance(1)
    assert bolt.acked == inputs


@pytest.mark.parametrize("between", [0, 1, 3])
def test_ticks_between_batches_go_by_before_the_tick_that_processes_them(between):
    bolt = start(Join(ticks_between_batches=between), config=TICKS)
    for word in ("ant", "bee"):
        inputs = feed(bolt, word)
        bolt.advance(between)
        assert bolt.unsettled == inputs
        bolt.advance(1)
        assert not bolt.unsettled and bolt.emits[-1].anchors == inputs


def test_the_tickless_bolt_waits_two_seconds_whatever_ticks_come():
    class Tickless(TicklessBatchingBolt):
        def process_batch(self, key, tups):
            self.seen = (key, tups)

    bolt = start(Tickless())
    inputs = feed(bolt, "ant", "bee")
    for _ in range(5):
        bolt.tick()
    assert bolt.unsettled == inputs
    bolt.advance(2)
    assert (bolt.component.seen, bolt.acked) == ((None, inputs), inputs)


def test_an_error_fails_that_batch_alone_and_the_next_one_runs():
    bolt = start(Join(), reraise=False)
    ant, bad, worse, quiet, bee = feed(bolt, "ant", "!1", "!2", "?", "bee")
    bolt.advance(1)
    assert (bolt.acked, bolt.failed) == ([ant, bee], [bad, worse, quiet])
    (error,) = bolt.errors
    assert "ValueError: no good" in error


def test_an_input_without_a_key_fails_alone():
    bolt = start(Join(), reraise=False)
    ant, empty = feed(bolt, "ant", "")
    bolt.advance(1)
    assert (bolt.acked, bolt.failed) == ([ant], [empty])


def test_a_handler_may_fail_one_input_and_use_up_its_list():
    class Picky(Join):
        def process_batch(self, key, tups):
            self.fail(tups.pop())
            tups.clear()
            self.emit([key, []])

    bolt = start(Picky(batch_size=2))
    ant, ape = feed(bolt, "ant", "ape")
    assert (bolt.acked, bolt.failed, bolt.emits[0].anchors) == ([ant], [ape], [ant])


def test_an_input_that_process_keeps_out_of_the_batch_is_acked():
    class Filter(Join):
        def process(self, tup):
            if tup["word"] != "axe":
                super().process(tup)

    bolt = start(Filter())
    ant, axe = feed(bolt, "ant", "axe")
    assert (bolt.unsettled, bolt.acked) == ([ant], [axe])


def test_the_auto_settings_leave_anchoring_and_settling_to_the_user():
    bolt = start(Join(batch_size=1, auto_anchor=False, auto_ack=False, auto_fail=False), reraise=False)
    inputs = feed(bolt, "ant", "!")
    assert (bolt.unsettled, bolt.emits[0].anchors) == (inputs, [])


def test_closing_acks_no_unprocessed_batch():
    with start(Join()) as bolt:
        feed(bolt, "ant")
    assert bolt.acked == bolt.emits == []


@pytest.mark.parametrize(
    ("settings", "config", "advice"),
    [
        ({"secs_between_batches": 30}, {}, "raise topology.message.timeout.secs"),
        ({"ticks_between_batches": 29}, TICKS, "30 s (ticks_between_batches)"),
        ({"batch_size": 1001}, {}, "raise topology.max.spout.pending"),
        ({"batch_size": 1000, "secs_between_batches": 29}, {}, None),
        ({"batch_size": 1001, "secs_between_batches": 30}, {"topology.acker.executors": 0}, None),
    ],
)
def test_a_batch_past_storms_limits_is_warned_of_at_the_start(settings, config, advice):
    found = warnings(start(Join(**settings), config=config))
    assert [advice in text for text in found] == [True] if advice else not found


@pytest.mark.parametrize("settings", [{"batch_size": 0}, {"batch_size": 1.5}, {"secs_between_batches": "2"}])
def test_a_bad_setting_is_refused_by_name(settings):
    with pytest.raises(UsageError, match=f"Join.{next(iter(settings))} must be"):
        start(Join(**settings))


def cancelled(self, key, tups):
    raise asyncio.CancelledError


def never_run(self, key, tups):
    return (self.emit([1]) for _ in tups)


@pytest.mark.parametrize("handler", [cancelled, never_run])
def test_a_batch_whose_work_was_cancelled_or_never_ran_is_failed(handler):
    members = {"outputs": ["x"], "process_batch": handler}
    bolt = BoltHarness(type("It", (BatchingBolt,), members)(), ["x"], reraise=False)
    tup = bolt.feed([1])
    bolt.advance(1)
    assert (bolt.failed, len(bolt.errors)) == ([tup], 1)


@pytest.mark.parametrize("order", [1, -1], ids=["after it joined", "before it joined"])
def test_an_input_that_is_failed_is_in_no_batch(order):
    class Picky(BatchingBolt):
        outputs = ["names"]
        batch_size = 3

        def process(self, tup):
            for step in [super().process, self.fail if tup["name"] == "bad" else id][::order]:
                step(tup)

        def process_batch(self, key, tups):
            self.emit([[tup["name"] for tup in tups]])

    bolt = BoltHarness(Picky(), ["name"])
    for name in ("a", "bad", "b", "c"):
        bolt.feed([name])
    assert bolt.values() == [[["a", "b", "c"]]] and len(bolt.failed) == 1


def test_close_can_process_every_batch():
    class Saves(BatchingBolt):
        saved = ""

        def group_key(self, tup):
            return tup["name"]

        def process_batch(self, key, tups):
            self.saved += key

        def close(self):
            self.process_batches()
            self.saved += "."

    with BoltHarness(Saves(), ["name"]) as bolt:
        inputs = [bolt.feed([name]) for name in "abc"]
    assert (bolt.component.saved, bolt.acked) == ("abc.", inputs)
