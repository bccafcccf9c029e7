import asyncio
import json
import queue
import threading
import time
from decimal import Decimal

import pytest

from pyshell import AsyncBolt, Bolt, FailTuple, Spout, Stream, UsageError
from pyshell.testing import BoltHarness, Emit, WorkerHalted
from tests.support.values import Point

TICK = "topology.tick.tuple.freq.secs"


class Split(Bolt):
    outputs = ["word"]

    def process(self, tup):
        for word in tup["line"].split():
            self.emit([word])


class Does(Bolt):
    outputs = ["value", Stream(["value"], "picked", direct=True)]

    def __init__(self, action):
        self.action = action

    def process(self, tup):
        self.action(self, tup)


class Holds(Bolt):
    auto_ack = False

    def process(self, tup):
        pass


def write(bolt, **frame):
    """Goes round the library's own checks."""
    bolt._storm.outbox.send(json.dumps(frame).encode())


def test_emits_come_with_their_anchors_and_the_input_is_acked():
    bolt = BoltHarness(Split(), ["line"])
    tup = bolt.feed(["to be"])
    assert bolt.emits == [Emit(["to"], anchors=[tup]), Emit(["be"], anchors=[tup])]
    assert (bolt.acked, bolt.failed, bolt.unsettled) == ([tup], [], [])


def test_under_the_stock_hosts_values_pass_through_json_both_ways():
    echo = Does(lambda self, tup: self.emit([(type(tup["value"]).__name__, 1)]))
    bolt = BoltHarness(echo, ["value"], stock_hosts=True)
    bolt.feed([(1, 2)])
    assert bolt.values() == [[["list", 1]]]
    with pytest.raises(UsageError, match=r"'value' holds a value of type bytes.*--stock-hosts"):
        bolt.feed([b"raw"])


def echoing(**options):
    return BoltHarness(Does(lambda self, tup: self.emit([tup["value"]])), ["value"], **options)


def test_pythons_own_values_pass_both_ways():
    bolt = echoing()
    bolt.feed([value := {(1, 2): Point(Decimal("1.10"), b"raw")}])
    assert repr(bolt.values()) == repr([[value]])


def test_a_java_subscriber_gets_bytes_and_is_named_for_what_it_cannot_take():
    bolt = echoing(java_subscribers={"index": 2})
    bolt.feed([{"body": b"raw"}])
    assert bolt.values() == [[{"body": b"raw"}]]
    with pytest.raises(UsageError, match="type Decimal, which the Java bolt 'index' cannot take"):
        bolt.feed([Decimal(1)])


def test_the_users_exception_reaches_the_test_and_the_bolt_goes_on():
    bolt = BoltHarness(Split(), ["line"])
    with pytest.raises(AttributeError, match="split"):
        bolt.feed([5])
    good = bolt.feed(["fine"])
    assert [tup["line"] for tup in bolt.failed] == [5]
    assert bolt.acked == [good]


def test_without_reraise_an_exception_goes_to_the_errors():
    bolt = BoltHarness(Split(), ["line"], reraise=False)
    tup = bolt.feed([5])
    assert bolt.failed == [tup]
    assert "AttributeError" in bolt.errors[0]


def test_fail_tuple_fails_the_input_quietly(mocker):
    bolt = BoltHarness(Does(mocker.Mock(side_effect=FailTuple)), ["value"])
    tup = bolt.feed([1])
    assert (bolt.failed, bolt.errors) == ([tup], [])


def test_a_handler_can_be_patched_after_the_start(mocker):
    bolt = BoltHarness(Split(), ["line"])
    process = mocker.patch.object(bolt.component, "process")
    process.assert_not_called()
    tup = bolt.feed(["a"])
    process.assert_called_once_with(tup)


def test_inputs_may_come_from_several_components_and_streams():
    seen = []
    inputs = {"orders": ["order"], "users": ["user", Stream(["gone"], "left")]}
    bolt = BoltHarness(Does(lambda self, tup: seen.append((tup.component, tup.values._asdict()))), inputs)
    bolt.feed([1], component="orders")
    bolt.feed([2], stream="left")
    assert seen == [("orders", {"order": 1}), ("users", {"gone": 2})]
    with pytest.raises(UsageError, match="stream 'default' of 'orders', stream 'default' of 'users'"):
        bolt.feed([3])


def test_the_context_has_the_tasks_that_the_test_names():
    def pick(self, tup):
        self.emit([self.emit([0], need_task_ids=True)], "picked", direct_task=self.context.tasks("sink")[1])

    bolt = BoltHarness(Does(pick), ["value"], name="picker", task=(1, 2), subscribers={"sink": 2})
    tup = bolt.feed([1])
    assert (bolt.component.task_id, bolt.component.context.task_index) == (2, 1)
    assert bolt.emits[1] == Emit([[3]], "picked", [tup], direct_task=4)


def test_logs_hold_both_kinds_of_logging():
    def talk(self, tup):
        self.log("one", "warn")
        self.logger.info("two")
        self.logger.debug("too quiet")

    bolt = BoltHarness(Does(talk), ["value"])
    bolt.feed([1])
    assert bolt.logs == [("warn", "one"), ("info", "pyshell.component.bolt: two")]


def test_ticks_come_on_demand_and_as_the_clock_moves():
    class Ticks(Bolt):
        outputs = ["at"]

        def process_tick(self, tup):
            self.emit([bolt.now])

    bolt = BoltHarness(Ticks(), config={TICK: 2})
    bolt.tick()
    bolt.advance(5)
    assert bolt.values() == [[0], [2], [4]]
    assert bolt.acked == bolt.unsettled == []


def test_an_input_times_out_and_a_late_ack_does_not_count():
    bolt = BoltHarness(Holds(), ["value"], config={"topology.message.timeout.secs": 10})
    late = bolt.feed([1])
    bolt.advance(9)
    early = bolt.feed([2])
    assert bolt.timed_out == []
    bolt.advance(1)
    assert (bolt.timed_out, bolt.unsettled) == ([late], [late, early])
    bolt.component.ack(late)
    bolt.component.ack(early)
    assert (bolt.acked, bolt.unsettled) == ([early], [])


def test_a_sleep_patched_with_advance_makes_a_handler_slow(mocker):
    bolt = BoltHarness(Does(lambda self, tup: time.sleep(tup["value"])), ["value"])
    mocker.patch("time.sleep", bolt.advance)
    quick, slow = bolt.feed([29]), bolt.feed([31])
    assert (bolt.acked, bolt.timed_out, bolt.now) == ([quick], [slow], 60)


def test_work_on_the_bolts_own_thread_is_done_when_feed_returns():
    class Threaded(Bolt):
        outputs = ["tasks"]
        auto_ack = False

        def initialize(self, conf, context):
            self.jobs = queue.Queue()
            threading.Thread(target=self.work).start()

        def work(self):
            for tup in iter(self.jobs.get, None):
                sum(range(300_000))
                self.emit([self.emit([0], anchors=[tup], need_task_ids=True)], anchors=[tup])
                self.ack(tup)

        def process(self, tup):
            self.jobs.put(tup)

        def close(self):
            self.jobs.put(None)

    with BoltHarness(Threaded(), ["value"]) as bolt:
        for number in range(20):
            tup = bolt.feed([number])
            assert bolt.acked[-1:] == [tup]
    assert bolt.values()[-1] == [[2]]


def test_a_test_can_wait_for_inputs_to_settle():
    bolt = BoltHarness(Holds(), ["value"])
    tup = bolt.feed(["stuck"])
    with pytest.raises(TimeoutError, match="stuck"):
        bolt.wait_until_settled(0.01)
    threading.Timer(0.05, bolt.component.ack, [tup]).start()
    bolt.wait_until_settled()
    assert bolt.acked == [tup]


def test_a_restart_fails_open_inputs_and_skips_close(mocker):
    bolt = BoltHarness(Holds(), ["value"])
    close = mocker.spy(bolt.component, "close")
    lost = bolt.feed([1])
    with pytest.raises(UsageError, match="new instance"):
        bolt.restart(bolt.component)
    bolt.restart(Holds())
    held = bolt.feed([2])
    assert (bolt.failed, bolt.unsettled, bolt.metrics["pyshell.restarts"]) == ([lost], [held], 1)
    close.assert_not_called()


def test_close_runs_once_and_ends_the_harness(mocker):
    with BoltHarness(Split(), ["line"]) as bolt:
        close = mocker.spy(bolt.component, "close")
        bolt.close()
    close.assert_called_once()
    with pytest.raises(UsageError, match="closed"):
        bolt.feed(["more"])


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        ({"command": "ack", "id": "99"}, "unknown, or already acked"),
        ({"command": "fail", "id": "1"}, "unknown, or already acked"),
        ({"command": "emit", "tuple": [1], "anchors": ["99"]}, "unknown, or already acked"),
        ({"command": "emit", "tuple": [1], "stream": "other"}, "not declared"),
        ({"command": "emit", "tuple": [1, 2]}, "has the fields"),
        ({"command": "emit", "tuple": [1], "stream": "picked"}, "is direct"),
        ({"command": "emit", "tuple": [1], "task": 2}, "not direct"),
        ({"command": "metrics", "name": "new", "params": 1}, "no such metric"),
        ({"command": "log", "msg": 5}, "not text"),
        ({"command": "reset_timeout", "id": "1"}, "no such command"),
        ({"msg": "hello"}, "malformed"),
    ],
)
def test_a_frame_that_would_halt_a_worker_raises(frame, reason):
    bolt = BoltHarness(
        Does(lambda self, tup: write(self, **frame)), ["value"], reraise=False, stock_hosts=True
    )
    with pytest.raises(WorkerHalted, match=reason):
        bolt.feed([1])


def test_a_shell_metric_is_recorded_if_the_config_lists_it():
    report = Does(lambda self, tup: self.report_metric(tup["value"], 3))
    bolt = BoltHarness(report, ["value"], config={"pyshell.shell.metrics": ["known"]}, stock_hosts=True)
    bolt.feed(["known"])
    bolt.feed(["unknown"])
    assert bolt.metrics == {"known": [3]}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: BoltHarness(Split, ["line"]), "instance of a Bolt"),
        (lambda: BoltHarness(Spout()), "instance of a Bolt"),
        (lambda: BoltHarness(Split(), "line"), r"write \['line'\]"),
        (lambda: BoltHarness(Split(), task=(2, 2)), "counted from 0"),
        (lambda: BoltHarness(Split()).feed(["a"]), "inputs: none"),
        (lambda: BoltHarness(Split(), ["line"]).feed("a"), "feed takes a list"),
        (lambda: BoltHarness(Split(), ["line"]).feed(["a", "b"]), r"feed .* each of \['line'\]"),
        (lambda: BoltHarness(Split(), Split), r"takes the \.outputs of"),
        (lambda: BoltHarness(Split()).values("wrods"), "the streams are: default"),
        (lambda: BoltHarness(Split()).advance(-1), "forward"),
        (lambda: BoltHarness(Split(), stock_hosts=True).restart(Split()), "halts the worker"),
    ],
)
def test_a_mistake_in_the_test_is_named(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()


def test_an_async_bolts_exception_reaches_the_test():
    class Divides(AsyncBolt):
        async def process(self, tup):
            await asyncio.sleep(tup["delay"])
            raise ZeroDivisionError

    with BoltHarness(Divides(), ["delay"]) as bolt:
        with pytest.raises(ZeroDivisionError):
            bolt.feed([0])
        with pytest.raises(ZeroDivisionError):
            bolt.feed([0.05])
            bolt.wait_until_settled()
    assert len(bolt.failed) == 2


def test_an_extension_has_a_limit_and_needs_our_hosts():
    class Extends(Holds):
        extend_timeouts_for = 100

    ours, stock = (BoltHarness(Extends(), ["value"], stock_hosts=choice) for choice in (False, True))
    for bolt in (ours, stock):
        bolt.feed([1])
        bolt.advance(129)
    assert (len(ours.timed_out), len(stock.timed_out)) == (0, 1)
    ours.advance(1)
    assert len(ours.timed_out) == 1


def test_declared_metrics_add_up_across_a_restart():
    def measure(self, tup):
        self.declare_counter("seen").inc(2)
        self.declare_gauge("last").set(tup["value"])
        with self.declare_timer("work").time():
            bolt.advance(tup["value"])

    bolt = BoltHarness(Does(measure), ["value"])
    bolt.feed([3])
    before = bolt.metrics
    bolt.restart(Does(measure))
    bolt.feed([5])
    assert [bolt.metrics[name] for name in ("seen", "last", "work")] == [4, 5, [3, 5]]
    assert before["work"] == [3]


def test_the_ticks_that_a_classs_config_asks_for_arrive():
    class Clock(Bolt):
        outputs = ["word"]
        config = {"topology.tick.tuple.freq.secs": 5}

        def process_tick(self, tup):
            self.emit(["tick"])

    bolt = BoltHarness(Clock())
    bolt.advance(11)
    assert bolt.values() == [["tick"], ["tick"]]


def test_a_component_reads_the_harnesss_secrets_unless_it_has_an_attribute_of_that_name():
    class Own(Bolt):
        secrets = "mine"

    secrets = BoltHarness(Bolt(), secrets={"KEY": "value"}).component.secrets
    assert dict(secrets) == {"KEY": "value"}
    with pytest.raises(UsageError, match=r"give the harness secrets=\{'OTHER': \.\.\.\}"):
        secrets["OTHER"]
    assert BoltHarness(Own(), secrets={"KEY": "value"}).component.secrets == "mine"
    with pytest.raises(UsageError, match="stock_hosts"):
        BoltHarness(Bolt(), secrets={"KEY": "value"}, stock_hosts=True)
