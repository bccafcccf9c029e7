"""What makes two keys the same key, and which task a key belongs to. Stored state depends on both."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from ormsgpack import Ext, packb, unpackb

from pyshell.protocol import extensions
from pyshell.protocol.packed_values import pack

_EPOCH = datetime(1970, 1, 1)
# A whole Decimal with more digits than this is no int that anyone has, and would be slow to turn into one.
_MOST_DIGITS = 4000


def canonical(value: Any) -> bytes:
    """Bytes that are equal for values that are equal in Python, once they have been emitted.

    They cannot be unpacked. A registered class counts as its name and fields, and an enum as its value.
    """
    return packb(value if type(value) is str and value.isascii() else _normal(_opened(pack(value))))


def key_hash(values: Sequence[Any]) -> int:
    """The hash, from 0 to 2**32, of the grouped fields' values. KeyHash.java gives the same."""
    code = _hash(_opened(pack(list(values))))
    # Keys such as 1.5 and 2.5, or whole minutes, differ only in their high bits.
    code = (code ^ code >> 16) * 0x45D9F3B % 2**32
    return code ^ code >> 16


def task_index(values: Sequence[Any], task_count: int) -> int:
    """Which of a bolt's tasks, in the order of their ids, gets these values under `fields()`."""
    return key_hash(values) % task_count


class _Extension:
    """An extension type that is opened but not rebuilt, as Java sees it."""

    def __init__(self, code: int, parts: Any) -> None:
        self.code, self.parts = code, parts


def _opened(data: bytes) -> Any:
    return unpackb(data, ext_hook=_open_extension)


def _open_extension(code: int, payload: bytes) -> Any:
    """Drops all that Python's equality ignores."""
    if code == extensions.ARRAY:
        return payload
    parts = _opened(payload)
    if code in (extensions.BIG_INT, extensions.DECIMAL):
        return extensions.READERS[code](parts)
    if code == extensions.TUPLE:
        return parts
    if code == extensions.RECORD:
        return _Extension(code, parts[:2])
    if code == extensions.ENUM:
        return parts[1]
    if code in (extensions.DATETIME, extensions.TIME):
        text, _, offset, _ = parts
        wall = datetime.fromisoformat(text if code == extensions.DATETIME else f"1970-01-01T{text}")
        parts = [(wall - _EPOCH) // extensions.MICROSECOND - (offset or 0), offset is not None]
    return _Extension(extensions.SET if code == extensions.FROZENSET else code, parts)


def _normal(value: Any) -> Any:
    if isinstance(value, list):
        return [_normal(item) for item in value]
    if isinstance(value, int | float | Decimal):
        return _normal_number(value)
    if isinstance(value, dict):
        value = _Extension(extensions.PAIRS, [list(pair) for pair in value.items()])
    if not isinstance(value, _Extension):
        return value
    parts = _normal(value.parts)
    in_any_order = value.code in (extensions.SET, extensions.PAIRS)
    return Ext(value.code, packb(sorted(map(packb, parts)) if in_any_order else parts))


def _normal_number(number: float | Decimal) -> Any:
    if (whole := _whole(number)) is not None:
        return whole if -(2**63) <= whole < 2**63 else Ext(extensions.BIG_INT, hex(whole).encode())
    exact = Decimal(number)
    if not exact.is_finite():
        return Ext(extensions.DECIMAL, b"nan" if exact.is_nan() else b"-inf" if exact < 0 else b"inf")
    # Not `normalize`, which rounds.
    digits, _, exponent = f"{exact:e}".partition("e")
    return Ext(extensions.DECIMAL, f"{digits.rstrip('0').rstrip('.')}e{exponent}".encode())


def _whole(number: float | Decimal) -> int | None:
    if isinstance(number, int):
        return int(number)
    exact = Decimal(number)
    is_whole = exact.is_finite() and (not exact or exact.adjusted() < _MOST_DIGITS) and exact == int(exact)
    return int(exact) if is_whole else None


def _hash(value: Any) -> int:
    """Java's `hashCode` wherever Java has the type, so that Java's own values agree with ours."""
    if isinstance(value, str):
        units = value.encode("utf-16-be")
        return _hash_in_order(struct.unpack(f">{len(units) // 2}H", units), int, start=0)
    if isinstance(value, bytes):
        return _hash_in_order(struct.unpack(f"{len(value)}b", value), int)
    if isinstance(value, list):
        return _hash_in_order(value, _hash)
    if isinstance(value, int | float | Decimal):
        bits = _number_bits(value) % 2**64
        return (bits ^ bits >> 32) % 2**32
    if isinstance(value, dict):
        value = _Extension(extensions.PAIRS, value.items())
    if value is None:
        return 0
    if value.code == extensions.PAIRS:
        return sum(_hash(key) ^ _hash(item) for key, item in value.parts) % 2**32
    return sum(map(_hash, value.parts)) % 2**32 if value.code == extensions.SET else _hash(value.parts)


def _hash_in_order(items: Sequence[Any], hash_item: Callable[[Any], int], start: int = 1) -> int:
    for item in items:
        start = (31 * start + hash_item(item)) % 2**32
    return start


def _number_bits(number: float | Decimal) -> int:
    whole = _whole(number)
    if whole is not None and -(2**63) <= whole < 2**63:
        return whole
    exact = Decimal(number)
    return int.from_bytes(struct.pack(">d", math.nan if exact.is_nan() else float(exact)), "big")
