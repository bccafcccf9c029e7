from datetime import date
from decimal import Decimal
from pathlib import Path

from pyshell.testing import BoltHarness, SpoutHarness
from pyshell.topology import load_topology


def test_an_order_is_priced_to_the_cent():
    nodes = load_topology(Path(__file__).with_name("topology.py")).nodes
    orders, price = nodes["orders"].component, nodes["price"].component
    bolt = BoltHarness(price, orders.outputs)
    bolt.feed(SpoutHarness(orders).drain()[0].values)
    assert bolt.values() == [["Ana", Decimal("24.50"), date(2025, 4, 1)]]
