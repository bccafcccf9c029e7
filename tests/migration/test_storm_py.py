"""Our storm.py, in a process of its own."""

import textwrap
from pathlib import Path

import pytest

from tests.support.pipes import Piped, tuple_frame

RESOURCES = Path(__file__).parents[2] / "resources"
TICK = {"id": "9", "comp": "__system", "stream": "__tick", "task": -1, "tuple": [1]}


@pytest.fixture
def script(tmp_path, request):
    def start(source):
        piped = Piped(
            tmp_path, f"sys.path.append({str(RESOURCES)!r})\nimport storm\n{textwrap.dedent(source)}"
        )
        request.addfinalizer(piped.close)
        return piped

    return start


def test_prints_and_second_acks_never_reach_the_host(script):
    bolt = script("""
        print("at import")
        class It(storm.BasicBolt):
            def process(self, tup):
                os.system("echo from a child")
                storm.fail(tup)
                storm.ack(tup)
                storm.sync()
    """)
    bolt.send(tuple_frame(1, "a"))
    assert bolt.finish() == 0
    assert [frame["command"] for frame in bolt.seen if frame["command"] != "log"] == ["fail"]
    assert bolt.all("log", "msg") == ["at import", "from a child"]


def test_a_plain_bolt_neither_anchors_nor_acks_by_itself(script):
    bolt = script("""
        class It(storm.Bolt):
            def process(self, tup):
                storm.logWarn(storm.emit(tup.values))
                storm.logDebug(storm.emitDirect(4, [repr(tup)], "direct", [tup]))
    """)
    bolt.send(tuple_frame(1, "a"))
    assert bolt.until("emit")["anchors"] == []
    bolt.send([3])
    direct = bolt.until("emit", stream="direct", anchors=["1"])
    assert direct["tuple"] == ["<Tuple component='up' id='1' stream='default' task=1 values=['a']>"]
    bolt.finish()
    assert list(zip(bolt.all("log", "msg"), bolt.all("log", "level"), strict=True)) == [
        ("[3]", 3),
        ("None", 1),
    ]
    assert bolt.all("ack", "id") == []


def test_a_tick_may_be_held_and_used_as_an_anchor_later(script):
    bolt = script("""
        class It(storm.Bolt):
            def process(self, tup):
                if tup.stream == "__tick":
                    self.tick = tup
                else:
                    storm.emitDirect(4, [1], "direct", anchors=[self.tick, tup])
                    storm.ack(self.tick)
    """)
    bolt.send(TICK, tuple_frame(1, "a"))
    assert bolt.finish() == 0
    assert (bolt.all("emit", "anchors"), bolt.all("ack", "id")) == ([["1"]], ["9"])


def test_an_exception_ends_a_plain_bolt_but_not_a_basic_one(script):
    source = "class It(storm.{}):\n    def process(self, tup): 1 / tup.values[0]"
    basic, plain = script(source.format("BasicBolt")), script(source.format("Bolt"))
    for bolt in (basic, plain):
        bolt.send(tuple_frame(1, 0), tuple_frame(2, 1))
    assert (basic.finish(), basic.all("fail", "id"), basic.all("ack", "id")) == (0, ["1"], ["2"])
    assert basic.all("error", "msg")[0].startswith("It raised ZeroDivisionError")
    assert (plain.wait(), plain.all("fail", "id")) == (1, ["1"])
    assert "ZeroDivisionError" in plain.all("error", "msg")[0]


def test_a_spout_hears_every_command_and_gets_its_id_back(script):
    spout = script("""
        class It(storm.Spout):
            def nextTuple(self):
                storm.emitDirect(5, [storm.MODE is storm.Spout], stream="direct", id=["any", 1])
                storm.rpcMetrics("turns", 1)
                storm.sync()
            def ack(self, id): storm.reportError(id)
            def deactivate(self): storm.log("resting")
    """)
    [emit] = spout.turn("next")
    spout.turn("ack", emit["id"])
    spout.turn("deactivate")
    spout.finish()
    assert (emit["tuple"], len(spout.all("sync", "command"))) == ([True], 3)
    assert spout.all("metrics", "name") == ["turns"]
    assert (spout.all("error", "msg"), spout.all("log", "msg")) == (["['any', 1]"], ["resting"])


def test_a_hand_written_read_is_told_what_to_do(script):
    bolt = script("class It(storm.Bolt):\n    def process(self, tup): storm.readTuple()")
    bolt.send(tuple_frame(1, "a"))
    assert "there is no storm.readTuple" in bolt.until("error")["msg"]
