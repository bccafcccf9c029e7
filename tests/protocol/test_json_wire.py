import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyshell import ProtocolError
from pyshell.protocol import wire
from pyshell.protocol.json_wire import JsonFrames
from tests.support.pipes import encode

TEXT = st.text() | st.sampled_from(["end", "\nend\n", '"}\nend\n{"'])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.dictionaries(TEXT, TEXT, max_size=3)), st.lists(st.integers(1, 40), min_size=1))
def test_frames_survive_any_read_boundaries(sent, sizes):
    data, decoder, received = encode(*sent), JsonFrames(), []
    while data:
        size = sizes[len(data) % len(sizes)]
        received += decoder.feed(data[:size])
        data = data[size:]
    assert received == sent


def test_blank_lines_and_frames_over_several_lines_are_read():
    assert JsonFrames().feed(b'\n{\n "a": 1\n}\n\nend\n[2]\nend\n') == [{"a": 1}, [2]]


@pytest.mark.parametrize("garbage", [b"hello", b'{"a": "\xff"}', b'{"a": 1', b"[" * 5000 + b"]" * 5000])
def test_garbage_is_named_in_one_short_error(garbage):
    with pytest.raises(ProtocolError, match="Expected a JSON frame") as raised:
        JsonFrames().feed(b"{}\nend\n" + garbage + b"\nend\n")
    assert repr(garbage[:5])[:-1] in str(raised.value)
    assert len(str(raised.value)) < 400


def test_a_frame_past_the_limit_is_refused_before_it_ends(monkeypatch):
    monkeypatch.setattr(wire, "MAX_FRAME_BYTES", 2**20)
    decoder = JsonFrames()
    assert decoder.feed(b"x" * 2**20) == []
    with pytest.raises(ProtocolError, match="more than 1 MiB"):
        decoder.feed(b"x")


def test_a_long_report_keeps_both_ends():
    text = wire.shorten("start" + "x" * 100_000 + "cause")
    assert text.startswith("start") and text.endswith("cause") and len(text) < 33_000
