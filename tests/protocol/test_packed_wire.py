import contextlib
import random

import ormsgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyshell import ProtocolError
from pyshell.protocol import extensions
from pyshell.protocol.json_wire import JsonWire
from pyshell.protocol.packed_values import pack
from pyshell.protocol.packed_wire import PackedWire
from tests.support.pipes import HEARTBEAT, Piped, encode, handshake, tuple_frame
from tests.support.values import VALUES, Point

# Python 3.10 gets no later codec, and this one crashes on a list that claims to be larger than memory.
TRUSTS_LENGTHS = ormsgpack.__version__.startswith(("1.10.", "1.11.", "1.12."))
ARRAY_32 = 0xDD


def framed(*messages):
    return b"".join(b"\xc1" + len(body).to_bytes(4, "big") + body for body in map(pack, messages))


def inputs(*rows):
    return ["inputs", "up", "default", 1, 7, list(rows)]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(VALUES, st.integers(1, 40))
def test_frames_survive_any_read_boundaries(value, size):
    data, wire = framed(inputs([value], [2]), ["sync", False]), PackedWire([])
    received = [message for at in range(0, len(data), size) for message in wire.feed(data[at : at + size])]
    assert repr(received) == repr(
        [("inputs", "up", "default", 1, ["7", "8"], [[value], [2]]), ("sync", False)]
    )


def test_a_value_that_cannot_be_rebuilt_costs_only_its_own_tuple():
    stranger = ormsgpack.Ext(extensions.RECORD, pack(["shop.Order", {}]))
    first, second, third = PackedWire([]).feed(framed(inputs([1], [{"in": [Point(stranger)]}], [3])))
    assert (first[4:], third[4:]) == ((["7"], [[1]]), (["9"], [[3]]))
    assert second[:3] == ("unreadable", "up", "8") and "'shop.Order'" in str(second[3])


@pytest.mark.parametrize(
    ("garbage", "cause"),
    [(b"hello", "Expected a packed frame.*hello"), (b"\xc1\x7f\0\0\0", "more than 128 MiB")],
)
def test_garbage_is_refused_at_once(garbage, cause):
    with pytest.raises(ProtocolError, match=cause):
        PackedWire([]).feed(garbage)


@pytest.mark.parametrize(
    ("make_wire", "valid"),
    [
        (JsonWire, encode(tuple_frame(1, {"a": [0.5]}), HEARTBEAT, {"command": "ack", "id": "1"}, [3])),
        (lambda: PackedWire([]), framed(inputs([{1: Point({2**70})}]), ["ack", [1]], ["next", 3])),
    ],
    ids=["JSON", "packed"],
)
def test_any_damage_gives_messages_or_one_short_protocol_error(make_wire, valid):
    chance, refusals = random.Random(13), 0
    for _ in range(5000):
        data, wire = bytearray(valid), make_wire()
        for _ in range(chance.randint(1, 4)):
            data[chance.randrange(len(data))] = chance.choice([chance.randrange(256), chance.choice(valid)])
        if make_wire is not JsonWire and ARRAY_32 in data and TRUSTS_LENGTHS:
            continue
        try:
            assert all(isinstance(message[0], str) for message in wire.feed(bytes(data)))
            wire.finish()
        except ProtocolError as error:
            refusals += 1
            assert len(str(error)) < 500
    assert refusals > 1000


@pytest.mark.parametrize(
    ("source", "conf", "reply"),
    [
        ("", {}, {"wire": "packed"}),
        ("", {"pyshell.wire": "json"}, {}),
        ("sys.modules['ormsgpack'] = None", {}, {}),
    ],
    ids=["offered", "turned off", "no codec"],
)
def test_the_wire_is_agreed_in_the_handshake(tmp_path, source, conf, reply):
    with contextlib.closing(Piped(tmp_path, f"{source}\nclass It(Bolt): pass", greet=False)) as child:
        child.send(handshake(tmp_path, conf, ["packed"]))
        assert child.read() == {"pid": child.process.pid, **reply}
        if source:
            assert "lacks ormsgpack" in child.until("log")["msg"]
