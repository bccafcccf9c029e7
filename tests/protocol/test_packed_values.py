import collections
import dataclasses
import datetime as dt
import enum
import functools
import types
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy
import ormsgpack
import pydantic
import pytest
from hypothesis import given, settings

from pyshell import UsageError, register
from pyshell.protocol import extensions
from pyshell.protocol.keys import canonical, key_hash
from pyshell.protocol.packed_values import pack, unpack
from tests.support.values import KEYS, VALUES, Box, Point, Suit, User

MADRID = ZoneInfo("Europe/Madrid")


def travel(value):
    return unpack(pack(value))


@settings(derandomize=True, max_examples=400, deadline=None)
@given(VALUES)
def test_a_value_comes_back_as_it_was(value):
    assert repr(travel(value)) == repr(value)


class Level(enum.IntEnum):
    HIGH = 3


class Moment(dt.datetime):
    pass


@pytest.mark.parametrize("other_keys", [{}, {1: 2}], ids=["in one call", "by the walk"])
@pytest.mark.parametrize(
    ("value", "arrives"),
    [
        ((1, (2,)), [1, [2]]),
        (collections.namedtuple("Pair", "a b")(1, 2), [1, 2]),
        (Level.HIGH, 3),
        ({enum.Enum("Colour", {"RED": "red"}, type=str).RED: 1}, {"red": 1}),
        (collections.Counter([7, 7]), {7: 2}),
        (types.MappingProxyType({"a": (1,)}), {"a": [1]}),
        (numpy.float32(0.5), 0.5),
        (numpy.float64(0.5), 0.5),
        (numpy.array(7), 7),
        (bytearray(b"a"), b"a"),
        (Moment(2020, 1, 2), dt.datetime(2020, 1, 2)),
    ],
)
def test_a_tuple_arrives_as_a_list_and_a_subclass_as_its_plain_type(value, arrives, other_keys):
    assert repr(travel([value, other_keys])) == repr([arrives, other_keys])


def test_the_second_of_two_equal_wall_clock_times_keeps_its_instant():
    second = dt.datetime(2024, 10, 27, 2, 30, tzinfo=MADRID, fold=1)
    assert travel(second).timestamp() == second.replace(fold=0).timestamp() + 3600


def test_an_array_arrives_writable_and_takes_its_raw_size():
    vector = numpy.ones(768, "f4")
    records = numpy.array([(1, [2.0, 3.0])], [("id", "i2"), ("at", "f8", (2,))])
    travel(vector)[0] = 2
    assert len(pack(vector)) < vector.nbytes + 32
    assert repr(travel(records)) == repr(records)


def contains_itself():
    box = Box(None)
    box.content = [box]
    return box


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (object(), "type object"),
        (Box({1: enum.Enum("Plain", "A").A}), "type Plain.*pyshell.register"),
        (dataclasses.make_dataclass("Stranger", ["a"])(1), "type Stranger"),
        (numpy.array([None]), "array of objects"),
        (numpy.ma.masked_array([1], [True]), "with a mask"),
        (["\ud800"], "lone surrogate"),
        (contains_itself(), "contains itself"),
    ],
    ids=range(7),
)
def test_what_cannot_travel_is_refused_by_name(value, cause):
    with pytest.raises(UsageError, match=cause):
        pack(value)


def test_a_dataclass_is_not_initialised_a_second_time():
    @register
    @dataclasses.dataclass
    class Price:
        cents: int

        def __post_init__(self):
            self.cents *= 100
            self.label = f"{self.cents} cents"

        @functools.cached_property
        def lock(self):
            return object()

    price = Price(2)
    assert price.lock and vars(travel(price)) == {"cents": 200, "label": "200 cents"}


def test_a_model_is_not_initialised_a_second_time_and_keeps_its_private_values():
    @register
    class Price(pydantic.BaseModel, extra="allow"):
        cls: int
        _note: str = "none"

        def model_post_init(self, context):
            self.cls *= 100

    price = Price(cls=1, more=2)
    price._note = "mine"
    assert travel(price) == price and (travel(price).cls, travel(price)._note) == (100, "mine")


def test_a_field_that_is_not_compared_travels_but_is_no_part_of_a_key():
    kind = register(
        dataclasses.make_dataclass("Tag", ["name", ("at", int, dataclasses.field(compare=False))])
    )
    assert travel(kind("a", 1)).at == 1
    assert len({(canonical(kind("a", at)), key_hash([kind("a", at)])) for at in (1, 2)}) == 1


def test_a_model_keeps_which_fields_were_set():
    assert travel(User(userName="Ana")).model_dump(exclude_unset=True) == {"name": "Ana"}


@pytest.mark.parametrize(
    "make",
    [
        lambda **fields: dataclasses.make_dataclass("Order", [(k, *v) for k, v in fields.items()]),
        lambda **fields: pydantic.create_model("Order", **{k: (*v, ...)[:2] for k, v in fields.items()}),
    ],
    ids=["dataclass", "model"],
)
def test_a_class_that_has_changed_loads_where_defaults_allow(make, request):
    named = register(name=request.node.name)
    stored = pack(named(make(id=[int], gone=[int]))(id=1, gone=2))
    newer = named(make(id=[int], note=[str, "none"]))
    assert unpack(stored) == newer(id=1)
    named(make(id=[int], amount=[int]))
    with pytest.raises(UsageError, match="no value for its field 'amount'"):
        unpack(stored)


def test_a_name_on_the_wire_imports_nothing():
    data = ormsgpack.packb(ormsgpack.Ext(extensions.RECORD, ormsgpack.packb(["this.Zen", {}])))
    with pytest.raises(UsageError, match=r"No class is registered as 'this\.Zen'"):
        unpack(data)


def test_register_refuses_other_classes_and_a_name_that_is_taken():
    with pytest.raises(UsageError, match="goes above @dataclass"):
        register(Moment)
    with pytest.raises(UsageError, match=r"values\.Box is registered as"):
        register(Level, name="tests.support.values.Box")


EQUAL_KEYS = [
    [1, 1.0, True, Decimal("1.00"), Level.HIGH - 2],
    [0, -0.0, Decimal("0E+9000")],
    [-7, Decimal("-7")],
    [0.5, Decimal("0.500"), Decimal("5e-1")],
    [0.1],
    [Decimal("0.1"), Decimal("0.10")],
    [2**70, float(2**70), Decimal(2**70)],
    [float("inf"), Decimal("inf")],
    ["1"],
    [b"1", bytearray(b"1")],
    [None],
    [{"a": 1, "b": [2]}, {"b": (2.0,), "a": True}],
    [{1: "a", 2: "b"}, {2.0: "b", 1: "a"}],
    [{1, 9, 17}, frozenset([17, 9, 1.0])],
    [[1, 2], (1, 2)],
    [dt.datetime(2024, 7, 1, 12, tzinfo=MADRID), dt.datetime(2024, 7, 1, 10, tzinfo=dt.timezone.utc)],
    [dt.datetime(2024, 7, 1, 10), dt.datetime(2024, 7, 1, 10, fold=1)],
    [dt.time(12, tzinfo=dt.timezone(dt.timedelta(hours=2))), dt.time(10, tzinfo=dt.timezone.utc)],
    [Point(1, (2,)), Point(1.0, (Decimal(2),))],
    [Suit.HEARTS],
    [User(userName="a"), User(userName="a", balance=Decimal("0.0"))],
]


def test_keys_are_the_same_key_just_when_they_are_equal():
    for spellings in EQUAL_KEYS:
        assert len({(canonical(key), key_hash([key])) for key in spellings}) == 1, spellings
    assert len({canonical(spellings[0]) for spellings in EQUAL_KEYS}) == len(EQUAL_KEYS)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(KEYS)
def test_a_key_is_the_same_key_when_it_has_travelled(key):
    assert (canonical(travel(key)), key_hash([travel(key)])) == (canonical(key), key_hash([key]))
