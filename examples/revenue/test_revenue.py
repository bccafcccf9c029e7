import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from pyshell.sources import KafkaRecord
from pyshell.testing import StatefulHarness
from pyshell.topology import load_topology


@pytest.fixture
def components():
    topology = load_topology(Path(__file__).with_name("topology.py"), ["--kafka", "127.0.0.1:9092"])
    return {name: node.component for name, node in topology.nodes.items()}


def test_an_amount_is_read_exactly_and_must_be_a_number(components):
    decode = components["payments"].decode
    assert decode(KafkaRecord(b'{"order": 7, "amount": 0.1, "time": 5}')) == [7, Decimal("0.1"), 5]
    for amount in (b'"ten"', b"NaN", b"null"):
        with pytest.raises(ValueError, match="not a number"):
            decode(KafkaRecord(b'{"order": 7, "amount": %s, "time": 5}' % amount))


def test_a_payment_counts_only_within_ten_minutes_of_its_order(components):
    inputs = {"orders": ["order", "customer", "time"], "payments": ["order", "amount", "time"]}
    paid = StatefulHarness(components["paid"], inputs, key="order", time_field="time")
    paid.feed([7, Decimal(5), 100], component="payments")
    paid.feed([7, "ann", 90], component="orders")
    paid.feed([7, Decimal(9), 691], component="payments")
    paid.finish()
    assert paid.values() == [["ann", 5]]
    assert paid.metrics["unmatched.payments"] == 1


def test_a_replayed_amount_counts_once_in_its_minute(components):
    minutes = StatefulHarness(
        components["minutes"], ["customer", "amount", "at"], "customer", time_field="at"
    )
    minutes.replay(minutes.feed(["ann", Decimal("0.1"), 60]))
    minutes.feed(["ann", Decimal("0.2"), 119])
    minutes.advance_event_time(120)
    assert minutes.values() == [["ann", 60, Decimal("0.3")]]


def test_an_older_total_does_not_overwrite_a_newer_one(components, tmp_path):
    class Total(dict):
        def __init__(self, total, number):
            self.update(customer="ann", minute=60, total=total)
            self.number = number

    save = components["save"]
    save.database = str(tmp_path / "revenue.db")
    save.process_batch(None, [Total("1.10", 1), Total("3.30", 3), Total("2.20", 2)])
    with closing(sqlite3.connect(save.database)) as database:
        assert database.execute("SELECT * FROM revenue").fetchall() == [("ann", 60, "3.30", 3)]
