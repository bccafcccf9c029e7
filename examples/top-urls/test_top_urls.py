from pathlib import Path

import pytest

from pyshell.sources import KafkaRecord
from pyshell.testing import BoltHarness
from pyshell.topology import load_topology


@pytest.fixture
def components():
    topology = load_topology(Path(__file__).with_name("topology.py"), ["127.0.0.1:9092", "clicks", "--top=2"])
    return {name: node.component for name, node in topology.nodes.items()}


def test_a_click_becomes_its_url_and_a_tombstone_is_skipped(components):
    decode = components["clicks"].decode
    assert decode(KafkaRecord(b'{"url": "/pricing"}')) == ["/pricing"]
    assert decode(KafkaRecord(None)) is None
    with pytest.raises(ValueError, match="not text"):
        decode(KafkaRecord(b'{"url": []}'))


def test_each_window_is_ranked_by_itself_and_then_acked(components):
    rank = BoltHarness(components["rank"], ["url"])
    clicks = [rank.feed([url]) for url in ("/a", "/b", "/c", "/b", "/c", "/c")]
    assert rank.acked == []
    rank.advance(5)
    assert rank.acked == clicks
    rank.feed(["/a"])
    rank.advance(5)
    assert rank.values() == [[5, [["/c", 3], ["/b", 2]]], [10, [["/a", 1]]]]
