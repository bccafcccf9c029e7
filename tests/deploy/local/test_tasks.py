import pytest

from pyshell import AsyncBolt, Bolt, JavaComponent, Spout, Topology
from pyshell.deploy.local.tasks import Tasks

IDLE = {"emitted": 0, "acked": 0, "failed": 0, "received": 0, "open": 0, "busy": False, "finished": False}


class Up(Spout):
    outputs = ["x"]


@pytest.fixture
def topology():
    topology = Topology("t")
    topology.bolt("down", Bolt(), topology.spout("up", Up(), parallelism=2).shuffle())
    return topology


def started(topology, **config):
    tasks = Tasks(topology, config)
    for component, task in [("up", 1), ("up", 2), ("down", 3)]:
        tasks.start(component, task)
    return tasks


def for_a_while(tasks, second_spout=None, bolt=lambda turn: {}, waiting=0):
    for turn in range(10):
        tasks.report("up", 1, {**IDLE, "finished": True, "busy": True}, 0)
        tasks.report("up", 2, {**IDLE, "finished": True, **(second_spout or {})}, 0)
        tasks.report("down", 3, {**IDLE, **bolt(turn)}, 0)
        tasks.report_queues(waiting)
    return tasks


def test_the_work_is_done_when_every_source_has_finished_and_all_is_still(topology):
    assert for_a_while(started(topology)).done(1)


@pytest.mark.parametrize(
    "work",
    [
        {"second_spout": {"finished": False}},
        {"bolt": lambda turn: {"busy": True}},
        {"bolt": lambda turn: {"received": turn}},
        {"bolt": lambda turn: {"emitted": turn}},
        {"waiting": 1},
    ],
)
def test_any_sign_of_work_keeps_the_run_going(topology, work):
    assert not for_a_while(started(topology), **work).done(1000)


def test_a_bolt_that_holds_inputs_gets_the_message_timeout_to_settle_them(topology):
    tasks = for_a_while(started(topology, **{"topology.message.timeout.secs": 5}), bolt=lambda _: {"open": 1})
    assert not tasks.done(4)
    assert tasks.done(6)


def test_a_task_that_has_yet_to_start_is_waited_for(topology):
    assert not for_a_while(started(topology, **{"topology.tasks": 2})).done(1000)


def test_a_java_spout_never_finishes(topology):
    topology.spout("java", JavaComponent("a.Feed"))
    assert not for_a_while(started(topology)).done(1000)


def test_counts_add_up_over_tasks_and_restarts_while_metrics_stay_apart(topology):
    tasks = started(topology)
    tasks.report("up", 1, {**IDLE, "emitted": 5}, 0)
    tasks.start("up", 1)
    tasks.report("up", 1, {**IDLE, "emitted": 2, "metrics": {"depth": 7}}, 0)
    tasks.report("up", 2, {**IDLE, "emitted": 1, "metrics": {"depth": 8}}, 0)
    up = tasks.counts()[0]
    assert (up.emitted, up.metrics) == (8, {"depth": [7, 8], "pyshell.restarts": [1, 0]})


def test_a_task_has_not_started_while_it_is_in_initialize(topology):
    tasks = started(topology)
    tasks.report_queues(0)
    for task in (1, 2):
        tasks.report("up", task, IDLE, 0)
    assert not tasks.all_started
    tasks.report("down", 3, IDLE, 0)
    assert tasks.all_started


@pytest.mark.parametrize(("bolt", "busy"), [(Bolt(), 0.9), (AsyncBolt(), 0.009)])
def test_a_bolt_is_as_busy_as_its_busiest_task(topology, bolt, busy):
    topology.bolt("slow", bolt, topology.nodes["up"].shuffle(), parallelism=2)
    tasks = started(topology)
    for task, seconds in [(4, 1), (5, 9)]:
        tasks.start("slow", task)
        tasks.report("slow", task, IDLE, 100)
        metrics = {"pyshell.process.micros": seconds * 10**6, "pyshell.process.inputs": 20}
        tasks.report("slow", task, {**IDLE, "metrics": metrics}, 110)
    up, _, slow = tasks.counts()
    assert (up.busy, slow.busy, slow.seconds_per_input) == (None, pytest.approx(busy), 0.25)
