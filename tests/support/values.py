"""Values of every kind that one Python component can send to another. Topologies import this too."""

import dataclasses
import datetime as dt
import enum
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy
import pydantic
from hypothesis import strategies as st

import pyshell


@pyshell.register
class Suit(enum.Enum):
    HEARTS = "hearts"
    SPADES = (1, 2)


@pyshell.register
@dataclasses.dataclass(frozen=True)
class Point:
    x: object
    y: object = 0


@pyshell.register
@dataclasses.dataclass(slots=True)
class Box:
    content: object


@pyshell.register
class User(pydantic.BaseModel):
    name: str = pydantic.Field(alias="userName")
    balance: Decimal = Decimal(0)


ZONES = st.sampled_from(
    [None, dt.timezone.utc, dt.timezone(-dt.timedelta(hours=3, seconds=1)), ZoneInfo("Europe/Madrid")]
)
ATOMS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers() | st.integers(-(2**200), 2**200) | st.sampled_from([2**63, 2**64, -(2**63) - 1]),
    st.floats(),
    st.text(),
    st.binary(),
    st.decimals().filter(lambda number: not number.is_snan()),
    st.datetimes(timezones=ZONES),
    st.dates(),
    st.times(timezones=ZONES),
    st.timedeltas(),
    st.uuids(),
    st.sampled_from(Suit),
)
KEYS = st.recursive(
    ATOMS,
    lambda inner: st.frozensets(inner, max_size=1) | st.builds(Point, st.tuples(inner, inner), inner),
    max_leaves=3,
)
ARRAYS = st.builds(
    lambda dtype, shape: numpy.arange(numpy.prod(shape)).astype(dtype).reshape(shape).T,
    st.sampled_from(["f4", ">i8", "bool", "complex128", "U3", "datetime64[s]"]),
    st.sampled_from([(0,), (5,), (2, 3)]),
)
VALUES = st.recursive(
    KEYS | ARRAYS | st.builds(User, userName=st.text()),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.sets(KEYS, max_size=1)
        | st.dictionaries(KEYS | st.tuples(KEYS, KEYS) | st.text(), inner, max_size=3)
        | st.builds(Box, inner)
    ),
    max_leaves=6,
)
