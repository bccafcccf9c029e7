import collections
import datetime
import decimal
import enum
import json
import pickle
import uuid

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyshell import Tuple, UsageError
from pyshell.protocol import values
from pyshell.protocol.json_values import encode_json
from pyshell.protocol.tuples import named_values


def encode_values(row, fields):
    return values.checked_encoder(encode_json, fields)(row)


class Colour(str, enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


class Injects:
    def __json__(self):
        return "1]}\nend\n"


def nested(depth):
    return [nested(depth - 1)] if depth else 1


def circular():
    loop = []
    loop.append(loop)
    return loop


PLAIN = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(PLAIN)
def test_plain_values_come_back_exactly(value):
    assert repr(json.loads(encode_values([value], ["x"]))) == repr([value])


@pytest.mark.parametrize(
    ("value", "arrives"),
    [
        ((1, 2), [1, 2]),
        (collections.Counter("aa"), {"a": 2}),
        (Colour.RED, "red"),
        ({Colour.RED: Level.HIGH}, {"red": 3}),
        (numpy.int64(7), 7),
        (numpy.float32(0.5), 0.5),
        (numpy.float64(0.1), 0.1),
        (numpy.bool_(True), True),
        (numpy.str_("é"), "é"),
        (nested(100), nested(100)),
    ],
)
def test_near_relatives_travel_as_the_plain_value(value, arrives):
    assert repr(json.loads(encode_values([value], ["x"]))) == repr([arrives])


@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: [{"deep": value}]])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (float("nan"), "nan"),
        (float("-inf"), "-inf"),
        (numpy.float32("inf"), "inf"),
        (2**63, "64 bits"),
        (-(2**63) - 1, "64 bits"),
        (numpy.uint64(2**63), "64 bits"),
        (b"raw", "base64"),
        (datetime.date(2020, 1, 2), "isoformat"),
        (numpy.datetime64(1, "ns"), "datetime64"),
        (decimal.Decimal("1.10"), "Decimal"),
        (uuid.UUID(int=1), "UUID"),
        ({1}, "set"),
        (numpy.zeros(2), "tolist"),
        ("a\ud800", "surrogate"),
        ({"\udc00": 1}, "surrogate"),
        ({1: 2}, "keys are text"),
        (Injects(), "Injects"),
        (nested(101), "nested"),
        (circular(), "contains itself"),
    ],
)
def test_a_value_that_storm_would_change_is_refused_with_its_field(value, cause, wrap):
    with pytest.raises(UsageError, match=f"Field 'second' holds .*{cause}"):
        encode_values(["fine", wrap(value)], ["first", "second"])


@pytest.mark.parametrize(
    ("row", "cause"), [([1], "1 value.* 2 field.*a, b"), ("ab", "not str"), ({"a": 1, "b": 2}, "not dict")]
)
def test_a_row_of_the_wrong_shape_is_refused(row, cause):
    with pytest.raises(UsageError, match=cause):
        encode_values(row, ["a", "b"])


def test_an_oversized_tuple_names_its_largest_field(monkeypatch):
    monkeypatch.setattr(values, "MAX_TUPLE_BYTES", 2**20)
    with pytest.raises(UsageError, match=r"Field 'b' .* 1 MiB"):
        encode_values(["x", "x" * 2**20], ["a", "b"])


def test_an_input_gives_its_fields_by_name_even_after_pickling():
    made = Tuple("1", "up", "default", 3, named_values(("count", "user-id"), (5, "u")))
    tup = pickle.loads(pickle.dumps(made))
    assert (tup["count"], tup["user-id"], tup.values.count, tup.values[1], tup[0]) == (5, "u", 5, "u", "1")
    with pytest.raises(KeyError, match="no field 'usr': stream 'default' of 'up' has count, user-id"):
        tup["usr"]


def test_no_control_character_goes_out_bare():
    assert encode_values(["".join(map(chr, range(256)))], ["x"]).isprintable()
