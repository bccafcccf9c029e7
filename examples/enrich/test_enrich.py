import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pyshell.sources import RabbitDelivery
from pyshell.testing import BoltHarness
from pyshell.topology import load_topology


@pytest.fixture
def components(tmp_path):
    args = ["amqp://127.0.0.1", "orders", "http://127.0.0.1/customers", str(tmp_path / "orders.db")]
    topology = load_topology(Path(__file__).with_name("topology.py"), args)
    return {name: node.component for name, node in topology.nodes.items()}


def test_only_a_whole_order_is_emitted(components):
    decode = components["orders"].decode
    assert decode(RabbitDelivery(b'{"id": 1, "customer": 7}')) == [1, 7]
    with pytest.raises(ValueError, match="whole numbers"):
        decode(RabbitDelivery(b'{"id": "one", "customer": 7}'))


def test_an_order_gets_its_customers_name_or_fails_alone(components, mocker):
    get = mocker.patch("aiohttp.ClientSession.get")
    get.return_value.__aenter__.return_value.json.side_effect = [OSError("reset"), {"name": "Acme"}]
    with BoltHarness(components["enrich"], ["id", "customer"], reraise=False) as enrich:
        unlucky, lucky = enrich.feed([1, 6]), enrich.feed([2, 7])
        enrich.wait_until_settled()
        assert (enrich.failed, enrich.acked, enrich.values()) == ([unlucky], [lucky], [[2, 7, "Acme"]])
    get.assert_called_with("http://127.0.0.1/customers/7")


def test_orders_are_acked_once_stored_and_a_replay_adds_no_row(components, tmp_path):
    with BoltHarness(components["store"], ["id", "customer", "name"]) as store:
        for replays in range(2):
            store.feed([1, 7, "Acme"])
            assert len(store.acked) == replays
            store.advance(0.5)
        with closing(sqlite3.connect(tmp_path / "orders.db")) as database:
            assert database.execute("SELECT * FROM orders").fetchall() == [(1, 7, "Acme")]
        assert len(store.acked) == 2
