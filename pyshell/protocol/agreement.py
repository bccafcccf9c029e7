"""Chooses the wire that follows the handshake."""

from __future__ import annotations

from pyshell.protocol.handshake import Handshake
from pyshell.protocol.wire import Wire

WIRE_KEY = "pyshell.wire"


def packed_wire(handshake: Handshake) -> tuple[Wire | None, str]:
    """The packed wire if both sides can speak it; and a warning if only this Python cannot."""
    if "packed" not in handshake.features or handshake.conf.get(WIRE_KEY) == "json":
        return None, ""
    try:
        from pyshell.protocol.packed_wire import PackedWire
    except (ImportError, AttributeError):
        # A project may pin an old version, or run on the workers' own packages.
        return None, "This Python lacks ormsgpack 1.10 or later, so it sends only plain values, as JSON."
    return PackedWire(handshake.streams), ""
