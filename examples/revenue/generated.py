"""An hour of made-up orders and payments, the same on every run."""

import random
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from pyshell import Position, SourceSpout

START, ORDERS, LAG = 1_700_000_040, 5000, 30


def generate() -> dict[str, list[list[Any]]]:
    """Some orders are paid in two parts, some too late and some never. Times are a little out of order."""
    choose = random.Random(1)
    orders, payments = [], []
    for order in range(ORDERS):
        time = START + choose.uniform(0, 3600)
        orders.append([order, f"customer-{choose.randrange(20)}", time])
        for _ in range(choose.choice([0, 1, 1, 1, 1, 2])):
            payments.append(
                [order, Decimal(choose.randrange(100, 20_000)) / 100, time + choose.uniform(0, 650)]
            )
    return {
        name: sorted(rows, key=lambda row: row[2] + choose.uniform(0, LAG))
        for name, rows in [("orders", orders), ("payments", payments)]
    }


class Generated(SourceSpout):
    time_field, lag = "time", LAG

    def __init__(self, kind: str, outputs: Sequence[str]) -> None:
        self.kind, self.outputs = kind, outputs

    def source(self) -> Any:
        for number, row in enumerate(generate()[self.kind]):
            self.emit(row, tup_id=Position(self.kind, number))
