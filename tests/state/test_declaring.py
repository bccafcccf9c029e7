import pytest

from pyshell import (
    Bolt,
    JavaComponent,
    ReliableSpout,
    ShellComponent,
    Spout,
    StatefulBolt,
    Stream,
    Topology,
    UsageError,
    WindowedBolt,
)
from pyshell.deploy.release import Release
from pyshell.topology.mermaid import to_mermaid
from pyshell.topology.state import connect_state


def emitting(base, **attributes):
    return type(base.__name__, (base,), {"outputs": ["key", "time"], **attributes})()


@pytest.fixture
def topology():
    return Topology("test")


@pytest.fixture
def orders(topology):
    return topology.spout("orders", emitting(ReliableSpout))


def stamped(topology):
    connect_state(topology)
    nodes = topology.nodes.values()
    return {node.name for node in nodes for each in node.streams.values() if "pyshell.stamp" in each.fields}


def test_a_topology_with_no_stateful_bolt_is_left_as_it_is(topology, orders):
    topology.bolt("plain", emitting(Bolt), orders.fields("key"))
    before = Release.of(topology, "python3", False).to_json()
    connect_state(topology)
    assert Release.of(topology, "python3", False).to_json() == before
    assert b"pyshell.sta" not in before


def test_only_python_streams_to_and_from_a_stateful_bolt_have_stamps(topology, orders):
    side = topology.spout("side", emitting(Spout))
    before = topology.bolt("before", emitting(Bolt), [orders.shuffle(), side.all()])
    beside = topology.bolt("beside", emitting(Bolt), orders.shuffle())
    totals = topology.bolt("totals", emitting(StatefulBolt), before.fields("key"))
    after = topology.bolt("after", emitting(Bolt), totals.shuffle())
    topology.bolt("python", Bolt(), beside.shuffle())
    topology.bolt("java", JavaComponent("Sink"), after.shuffle())
    assert stamped(topology) == stamped(topology) == {"orders", "before", "totals.outbox"}


def test_the_diagram_shows_what_holds_state_and_none_of_its_wiring(topology, orders):
    totals = topology.bolt("totals", emitting(StatefulBolt), orders.fields("key"))
    topology.bolt("sink", Bolt(), totals.shuffle())
    declared = to_mermaid(topology)
    connect_state(topology)
    assert to_mermaid(topology) == declared
    assert 'n1[("totals<br>StatefulBolt")]' in declared


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        (lambda t, orders: orders.shuffle(), r"use fields\(...\), or global_\(\)"),
        (lambda t, orders: orders.all(), r"use fields\(...\), or global_\(\)"),
        (lambda t, orders: t.spout("s", emitting(Spout)).global_(), "Make it a ReliableSpout"),
        (lambda t, orders: t.spout("s", JavaComponent("S", outputs=["a"])).global_(), "KafkaSpout"),
        (
            lambda t, orders: t.bolt(
                "b", ShellComponent("node", "b.js", outputs=["a"]), orders.all()
            ).global_(),
            "bolt 'b' is not written with pyshell",
        ),
        (lambda t, orders: t.bolt("b", emitting(WindowedBolt), orders.all()).global_(), "a whole window"),
        (lambda t, orders: t.bolt("b", emitting(Bolt), tick=1).global_(), "no reliable spout feeds"),
        (lambda t, orders: t.bolt("b", emitting(Bolt), orders.custom("G")).global_(), "custom grouping"),
        (
            lambda t, orders: [orders.fields("key"), t.bolt("b", emitting(Bolt), orders.all()).global_()],
            "as many fields",
        ),
    ],
)
def test_inputs_that_would_break_the_promise_are_refused_at_their_line(topology, orders, inputs, reason):
    inputs = inputs(topology, orders)
    with pytest.raises(UsageError, match=reason):
        topology.bolt("totals", StatefulBolt(), inputs)


def test_dead_letters_need_no_field_with_the_name_of_the_time_field(topology):
    outputs = ["key", "time", Stream(["value", "other", "reason"], "dead")]
    spout = emitting(ReliableSpout, outputs=outputs, time_field="time", dead_letter_stream="dead")
    orders = topology.spout("orders", spout)
    topology.bolt("reasons", StatefulBolt(), orders.fields("reason", stream="dead"))
    assert stamped(topology) == {"orders"}


def test_a_direct_stream_is_refused(topology, orders):
    with pytest.raises(UsageError, match="direct stream"):
        topology.bolt(
            "totals", emitting(StatefulBolt, outputs=[Stream(["a"], direct=True)]), orders.global_()
        )


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda t, orders, totals: totals.subscribe(totals.fields("key")), "is on a cycle"),
        (lambda t, orders, totals: t.bolt("java", JavaComponent("J"), orders.all()), "bolt 'java' would see"),
        (lambda t, orders, totals: t.bolt("totals.outbox", Bolt(), totals.all()), "names the outbox"),
        (lambda t, orders, totals: setattr(orders.component, "time_field", "tim"), "'tim', but .* key, time"),
    ],
)
def test_what_only_the_whole_topology_shows_is_refused_when_it_is_loaded(topology, orders, spoil, reason):
    spoil(topology, orders, topology.bolt("totals", emitting(StatefulBolt), orders.fields("key")))
    with pytest.raises(UsageError, match=reason):
        connect_state(topology)
