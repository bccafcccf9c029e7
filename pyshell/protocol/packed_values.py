"""Python's own values as MessagePack, for the packed wire and for stored state.

The codec packs a value in one call, and hands what it does not know to a hook. It cannot pack a dict with
keys other than text, nor say what it refuses. So when it gives up, a walk in Python does both.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial
from typing import Any

import ormsgpack
from ormsgpack import Ext, packb, unpackb

from pyshell.errors import UsageError
from pyshell.protocol import extensions, registry
from pyshell.protocol.values import MAX_DEPTH, Refused, is_numpy_number, plain_text, too_deep

# The codec's own forms of these would not come back as what they were.
_OUTSIDE = (
    ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
# Inside a set, a key or a registered class, a tuple stays one, so that the whole stays equal and hashable.
_INSIDE = _OUTSIDE | ormsgpack.OPT_PASSTHROUGH_TUPLE

Pack = Callable[[Any], bytes]


def pack(value: Any) -> bytes:
    """Raises UsageError for a value that cannot travel."""
    try:
        return pack_or_refuse(value)
    except Refused as refusal:
        raise UsageError(f"It holds {refusal}.") from None


def pack_or_refuse(value: Any) -> bytes:
    try:
        return packb(value, _convert, _OUTSIDE)
    except TypeError:
        return packb(_walk(value, MAX_DEPTH + 1, keep_tuples=False))


def unpack(data: bytes) -> Any:
    """Raises UsageError for a registered class that cannot be rebuilt, and ValueError for garbage."""
    failures: list[Exception] = []
    value = unpack_noting(data, failures)
    if failures:
        raise failures[0]
    return value


def unpack_noting(data: bytes, failures: list[Exception]) -> Any:
    """A value that cannot be rebuilt leaves the rest whole: its error takes its place, and is noted."""

    def read_extension(code: int, payload: bytes) -> Any:
        noted = len(failures)
        try:
            if code == extensions.ARRAY:
                return extensions.read_array(payload, unpack)
            parts = unpackb(payload, ext_hook=read_extension)
            if len(failures) == noted:
                return extensions.READERS[code](parts)
        except UsageError as error:
            failures.append(error)
        except Exception as error:
            failures.append(ValueError(f"Cannot read a value of the extension type {code}: {error!r:.200}"))
        return failures[-1]

    return unpackb(data, ext_hook=read_extension)


def _pack_inside(value: Any) -> bytes:
    return packb(value, _convert, _INSIDE)


def _convert(value: Any, pack_payload: Pack = _pack_inside) -> Any:
    """An extension type, or else the plain type of which the value is a subclass."""
    kind = type(value)
    if writer := extensions.WRITERS.get(kind):
        return Ext(writer[0], pack_payload(writer[1](value)))
    if registered := registry.BY_CLASS.get(kind):
        code = extensions.ENUM if isinstance(value, Enum) else extensions.RECORD
        return Ext(code, pack_payload(registered.take_apart(value)))
    if is_numpy_number(value):
        return value.item()
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray):
        if value.dtype.hasobject or hasattr(value, "mask"):
            raise Refused("an array of objects or with a mask: send .tolist()")
        return Ext(extensions.ARRAY, extensions.array_payload(value, pack_payload))
    for base, as_plain in _PLAIN_FORMS:
        if isinstance(value, base):
            return as_plain(value)
    for base in kind.__mro__:
        if writer := extensions.WRITERS.get(base):
            return Ext(writer[0], pack_payload(writer[1](value)))
    raise Refused(
        f"a value of type {kind.__name__}, which cannot travel: send its data, "
        "or pyshell.register it if it is a dataclass, an enum or a pydantic model"
    )


_PLAIN_FORMS: list[tuple[Any, Callable[[Any], Any]]] = [
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    (Mapping, lambda mapping: dict(mapping.items())),
    (list, list),
    (tuple, lambda items: tuple(iter(items))),
    (bytes | bytearray | memoryview, bytes),
]


def _walk(value: Any, depth_left: int, keep_tuples: bool = True) -> Any:
    """The value in types that the codec packs with no hook."""
    kind = type(value)
    if kind is str:
        return plain_text(value)
    if value is None or kind in (bool, float, bytes, Ext) or (kind is int and -(2**63) <= value < 2**64):
        return value
    if depth_left < 0:
        raise too_deep()
    if kind is list or (kind is tuple and not keep_tuples):
        return [_walk(item, depth_left - 1, keep_tuples) for item in value]
    if kind is not dict:
        return _walk(_convert(value, partial(_pack_walked, depth_left)), depth_left, keep_tuples)
    if all(isinstance(key, str) and type(key) not in registry.BY_CLASS for key in value):
        return {plain_text(key): _walk(item, depth_left - 1, keep_tuples) for key, item in value.items()}
    pairs = [
        [_walk(key, depth_left - 1), _walk(item, depth_left - 1, keep_tuples)] for key, item in value.items()
    ]
    return Ext(extensions.PAIRS, packb(pairs))


def _pack_walked(depth_left: int, payload: Any) -> bytes:
    return packb(_walk(payload, depth_left))
