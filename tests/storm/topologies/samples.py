"""Values that must cross between workers unchanged."""

import dataclasses
import datetime
import random
import uuid
from decimal import Decimal

import pyshell

_floats = random.Random(7)

VALUES = [
    [None, True, False, "", "end", "\nend\n", 'quote " and \\ /', "中文 😀 \u2028 \0 \x7f"],
    [0, -1, 2**31, -(2**31) - 1, 2**63 - 1, -(2**63)],
    [0.1, -0.0, 1.0, 1e22, 5e-324, 1.7976931348623157e308, 1.2345678901234568e16, -9.876543210987654e16],
    [_floats.gauss(0, 1) * 10 ** _floats.randint(-30, 30) for _ in range(500)],
    {"a": [1, {"b": [[], {}, [0.30000000000000004]]}], "": None, "k" * 60_000: 1},
    0.12345678901234568,
    "x" * 10_000_000,
]


@pyshell.register(name="Payment")
@dataclasses.dataclass
class Payment:
    amount: Decimal
    at: datetime.datetime


# These need the packed wire.
PYTHONS_OWN = {
    "z": Payment(Decimal("1.10"), datetime.datetime(2024, 2, 29, 1, 2, 3, 4, datetime.timezone.utc)),
    uuid.UUID(int=7): [b"\xff", 2**100, float("nan"), {datetime.date.max}, datetime.timedelta(-1, 2, 3)],
}
