"""What a tuple may hold: only what every Storm version hands on unchanged."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ujson import dumps

from pyshell.errors import UsageError
from pyshell.protocol.frames import quote

MAX_TUPLE_BYTES = 64 * 2**20
MAX_DEPTH = 100
SHORT_TEXT = 200

_ADVICE = {
    "bytes": "decode it, or send base64 text",
    "bytearray": "decode it, or send base64 text",
    "date": "send .isoformat()",
    "datetime": "send .isoformat() or .timestamp()",
    "Decimal": "send str(value), or float(value) if rounding is fine",
    "UUID": "send str(value)",
    "set": "send sorted(value)",
    "ndarray": "send .tolist()",
}


class Refused(Exception):
    """Says what is wrong with a value; the caller knows its field."""


def too_deep() -> Refused:
    return Refused(f"a value nested more than {MAX_DEPTH} deep, or one that contains itself")


class _WholeFloat:
    """Storm 2.6+ reads 1.2345678901234568e+16 as a BigDecimal with no fraction, and hands on an integer."""

    def __init__(self, value: float) -> None:
        self._value = value

    def __json__(self) -> str:
        return f"{self._value:.1f}"


def encode_values(values: Any, fields: Sequence[str]) -> str:
    """Returns the values as a JSON array, or raises with the name of the field at fault."""
    if type(values) is not list or len(values) != len(fields):
        values = _as_row(values, fields)
    if len(values) == 1 and type(text := values[0]) is str and len(text) < SHORT_TEXT and text.isascii():
        return f"[{quote(text)}]"
    # Runs for every emit, so the common values pass without a call or a copy.
    for value in values:
        kind = type(value)
        if kind is str:
            if value.isascii():
                continue
        elif kind is int:
            if -(2**63) <= value < 2**63:
                continue
        elif kind is float and -1e16 < value < 1e16:
            continue
        values = _plain_row(values, fields)
        break
    encoded = dumps(values)
    if "\x7f" in encoded:  # Storm 2.6+ drops a bare DEL from text that has an escape in it.
        encoded = encoded.replace("\x7f", "\\u007f")
    if len(encoded) > MAX_TUPLE_BYTES:
        raise _too_large(values, fields)
    return encoded


def _as_row(values: Any, fields: Sequence[str]) -> list[Any]:
    if not isinstance(values, list | tuple):
        raise UsageError(
            f"emit takes a list or tuple of values, not {type(values).__name__}: write emit([value])."
        )
    if len(values) != len(fields):
        raise UsageError(
            f"emit got {len(values)} value(s), but the stream has {len(fields)} field(s): {', '.join(fields)}"
        )
    return list(values)


def _plain_row(values: list[Any], fields: Sequence[str]) -> list[Any]:
    row: list[Any] = []
    try:
        for value in values:
            row.append(_plain(value, MAX_DEPTH))
    except Refused as refusal:
        raise UsageError(f"Field {fields[len(row)]!r} holds {refusal}.") from None
    return row


def _plain(value: Any, depth_left: int) -> Any:
    """Rebuilds a value from built-in types, because ujson would round, stringify or call back into others."""
    if isinstance(value, str):
        return plain_text(value)
    if value is None or value is True or value is False:
        return value
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise Refused("an integer past 64 bits: send str(value)")
        return int.__int__(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise Refused(f"{float(value)}, which JSON cannot carry: send None or text")
        return _WholeFloat(value) if 1e16 <= abs(value) < 1e17 else float.__float__(value)
    if isinstance(value, list | tuple | Mapping):
        if not depth_left:
            raise too_deep()
        if isinstance(value, Mapping):
            return {_plain_key(key): _plain(item, depth_left - 1) for key, item in value.items()}
        return [_plain(item, depth_left - 1) for item in value]
    if is_numpy_number(value):
        return _plain(value.item(), depth_left)
    name = type(value).__name__
    advice = _ADVICE.get(name, "send text, numbers, lists or dicts")
    raise Refused(f"a value of type {name}, which JSON cannot carry: {advice}")


def plain_text(text: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise Refused(f"a lone surrogate at index {error.start}, which Storm turns into '?'") from None
    return str.__str__(text)


def _plain_key(key: Any) -> str:
    if not isinstance(key, str):
        raise Refused(f"a dict with the key {key!r:.50}, but JSON keys are text: send str(key)")
    return plain_text(key)


def is_numpy_number(value: Any) -> bool:
    return (
        type(value).__module__ == "numpy"
        and getattr(value, "shape", None) == ()
        and value.dtype.kind in "biuf"
        and value.dtype.itemsize <= 8
    )


def _too_large(values: list[Any], fields: Sequence[str]) -> UsageError:
    _, field = max((len(dumps(value)), field) for value, field in zip(values, fields, strict=True))
    return UsageError(
        f"Field {field!r} takes the tuple past the limit of {MAX_TUPLE_BYTES >> 20} MiB of JSON."
    )
