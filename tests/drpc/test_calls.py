"""Declaring functions and replying, with no Storm."""

import asyncio

import pytest
import yaml

from pyshell import AsyncBolt, BatchingBolt, Bolt, DRPCError, ShellComponent, Stream, Topology, UsageError
from pyshell.testing import BoltHarness, FunctionHarness
from pyshell.topology.flux import to_flux


class Echo(Bolt):
    def process(self, tup):
        self.reply(tup, tup["args"])


class Relay(Bolt):
    outputs = ["args", "return-info", Stream(["text"], "audit")]


def test_every_bolt_that_gets_calls_is_connected_to_storms_return_results_in_flux_too():
    topology = Topology("t")
    relay = topology.bolt("relay", Relay(), topology.function("one", parallelism=2).shuffle())
    topology.bolt("audit", Bolt(), relay.shuffle(stream="audit"))
    late = topology.bolt("late", Echo(), relay.shuffle(stream="audit"))
    late.subscribe(topology.function("two").shuffle())
    script = ShellComponent("node", "a.js", outputs=[Stream(["result", "return-info"], "drpc-replies")])
    topology.bolt("script", script, relay.shuffle())
    flux = yaml.safe_load(to_flux(topology, "t", {}, "python3", False))
    assert [each["constructorArgs"] for each in flux["spouts"]] == [["one"], ["two"]]
    assert flux["bolts"][-1] == {
        "id": "drpc-replies",
        "parallelism": 3,
        "className": "org.apache.storm.drpc.ReturnResults",
    }
    assert [each["from"] for each in flux["streams"] if each["to"] == "drpc-replies"] == [
        "relay",
        "late",
        "script",
    ]


@pytest.mark.parametrize(("name", "message"), [("one", "already a spout 'one-calls'"), (" ", "cannot name")])
def test_a_function_needs_a_name_of_its_own(name, message):
    topology = Topology("t")
    topology.function("one")
    with pytest.raises(UsageError, match=message):
        topology.function(name)


@pytest.mark.parametrize(
    ("result", "message"),
    [({"a": 1}, "json.dumps"), (None, "as text"), ("é" * 2**19, "drpc.max_buffer_size")],
    ids=["dict", "none", "large"],
)
def test_a_result_that_storm_could_not_return_is_refused_at_the_reply(result, message):
    with pytest.raises(UsageError, match=message):
        FunctionHarness(Echo()).call(result)


def test_the_limit_on_results_follows_the_config():
    assert len(FunctionHarness(Echo(), config={"drpc.max_buffer_size": 2**22}).call("x" * 2**21)) == 2**21


@pytest.mark.parametrize("damaged", [None, 7, "hello", "[]", '{"id": 1, "host": "a", "port": 0}'])
def test_return_info_that_would_halt_the_worker_is_refused(damaged):
    with pytest.raises(UsageError, match=r"'upstream' emitted .* as 'return-info'"):
        BoltHarness(Echo(), ["args", "return-info"]).feed(["a", damaged])


def test_a_stage_that_dropped_return_info_is_named():
    with pytest.raises(UsageError, match="from 'upstream', which has no 'return-info'"):
        BoltHarness(Echo(), ["args"]).feed(["a"])


class Sizes(BatchingBolt):
    def process_batch(self, key, tups):
        for tup in tups:
            self.reply(tup, f"{tup['args']} of {len(tups)}")


@pytest.mark.parametrize("config", [{}, {"topology.tick.tuple.freq.secs": 2}], ids=["by age", "by ticks"])
def test_the_kit_waits_for_a_batch_and_each_reply_is_anchored_to_its_own_call(config):
    sizes = FunctionHarness(Sizes(), config=config)
    first, second = sizes.send("a"), sizes.send("b")
    assert (sizes.result(second), sizes.result(first)) == ("b of 2", "a of 2")
    assert [emit.anchors for emit in sizes.emits] == [[first], [second]]


class Inverse(AsyncBolt):
    async def process(self, tup):
        await asyncio.sleep(0.01)
        if tup["args"]:
            self.reply(tup, str(1 / int(tup["args"])))


def test_the_kit_waits_for_an_async_bolt_and_tells_a_failure_from_a_missing_reply():
    with FunctionHarness(Inverse(), reraise=False) as inverse:
        assert inverse.call("4") == "0.25"
        for args, reason in [("0", "failed"), ("", "timeout")]:
            with pytest.raises(DRPCError) as failure:
                inverse.call(args)
            assert failure.value.reason == reason


def test_the_kit_raises_an_async_handlers_own_exception():
    with FunctionHarness(Inverse()) as inverse, pytest.raises(ZeroDivisionError):
        inverse.call("0")
