"""Prices orders and prints the invoices. Dataclasses, Decimals and datetimes travel as they are."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pyshell
from pyshell import Bolt, SourceSpout, Topology, Tuple

CENT = Decimal("0.01")


@pyshell.register
class Tax(enum.Enum):
    FOOD = Decimal("0.04")
    STANDARD = Decimal("0.21")


@pyshell.register
@dataclass(frozen=True)
class Line:
    price: Decimal
    quantity: int
    tax: Tax


@pyshell.register
@dataclass
class Order:
    placed: datetime
    lines: list[Line]


class Orders(SourceSpout):
    outputs = ["customer", "order"]

    def source(self) -> Iterator[list[object]]:
        opening = datetime(2025, 3, 1, 9, tzinfo=timezone.utc)
        for number, customer in enumerate(["Ana", "Bo", "Chen"], 1):
            lines = [
                Line(Decimal("0.10"), 3 * number, Tax.FOOD),
                Line(Decimal("19.99"), number, Tax.STANDARD),
            ]
            yield [customer, Order(opening + timedelta(days=number), lines)]


class Price(Bolt):
    outputs = ["customer", "total", "due"]

    def process(self, tup: Tuple) -> None:
        order: Order = tup["order"]
        amounts = [line.price * line.quantity * (1 + line.tax.value) for line in order.lines]
        total = sum(amounts, Decimal(0))
        self.emit([tup["customer"], total.quantize(CENT), order.placed.date() + timedelta(days=30)])


class Print(Bolt):
    def process(self, tup: Tuple) -> None:
        due: date = tup["due"]
        print(f"{tup['customer']} owes {tup['total']} by {due:%d %B %Y}")


topology = Topology("invoices")
orders = topology.spout("orders", Orders())
priced = topology.bolt("price", Price(), inputs=orders.shuffle(), parallelism=2)
topology.bolt("print", Print(), inputs=priced.fields("customer"))
