"""The revenue example as it comes, with its minutes summed into hours."""

import sqlite3
from collections import Counter
from contextlib import closing
from decimal import Decimal
from runpy import run_path

import pytest

from tests.support.local import run_local
from tests.windows.example import EXAMPLE, example_with

HOURS = """
from pyshell import Bolt


class PerHour(PerMinute):
    window_seconds = 3600

    def add(self, total, tup):
        return total + tup["total"]


class Show(Bolt):
    def process(self, tup):
        print("hour", *tup.values)


hours = topology.bolt("hours", PerHour(), minutes.fields("customer"))
topology.bolt("show", Show(), hours.shuffle())
"""


@pytest.mark.storm
def test_a_join_feeds_minutes_which_feed_hours(tmp_path):
    result = run_local(example_with(tmp_path, HOURS), cwd=tmp_path)
    assert result.returncode == 0, result.stderr

    data, minutes, hours = run_path(EXAMPLE / "generated.py")["generate"](), Counter(), Counter()
    orders = {order: (customer, time) for order, customer, time in data["orders"]}
    for order, amount, paid_at in data["payments"]:
        customer, ordered_at = orders[order]
        if paid_at - ordered_at <= 600:
            minutes[customer, paid_at // 60 * 60] += amount
            hours[customer, paid_at // 3600 * 3600] += amount
    with closing(sqlite3.connect(tmp_path / "revenue.db")) as database:
        rows = database.execute("SELECT customer, minute, total FROM revenue").fetchall()
    assert {(customer, minute): Decimal(total) for customer, minute, total in rows} == minutes
    shown = [line.partition("hour ")[2].split() for line in result.stdout.splitlines() if "hour " in line]
    assert {(customer, int(hour)): Decimal(total) for customer, hour, total in shown} == hours
