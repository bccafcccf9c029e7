"""The host's end of each wire. A harness's host uses standard multilang frames on either wire."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from pyshell.protocol.json_wire import END, JsonFrames, JsonWire
from pyshell.protocol.packed_values import pack, row_packer, unpack
from pyshell.protocol.packed_wire import FRAME_MARK
from pyshell.protocol.tuples import HEARTBEAT_STREAM
from pyshell.protocol.wire import Wire

Frame = dict[str, Any]


class JsonEnd:
    def __init__(self) -> None:
        self._frames = JsonFrames()

    def as_delivered(self, values: Sequence[Any], fields: Sequence[str]) -> tuple[Any, ...]:
        """What a bolt gets when a Python component emits these values."""
        wire: Wire = JsonWire()
        return tuple(wire.decode_row(wire.encoder("", fields)(values)))

    def encode(self, frame: Frame | list[int]) -> bytes:
        return json.dumps(frame).encode() + END

    def decode(self, data: bytes) -> list[Frame]:
        return self._frames.feed(data)


class PackedEnd:
    def __init__(self, streams: Sequence[Frame]) -> None:
        self._streams = streams

    def as_delivered(self, values: Sequence[Any], fields: Sequence[str]) -> tuple[Any, ...]:
        encoded: Any = row_packer(fields)(values)
        return tuple(unpack(encoded))

    def encode(self, frame: Frame | list[int]) -> bytes:
        bodies = [pack(message) for message in _messages(frame)]
        return b"".join(bytes([FRAME_MARK]) + len(body).to_bytes(4, "big") + body for body in bodies)

    def decode(self, data: bytes) -> list[Frame]:
        return [self._frame(message) for message in unpack(data)]

    def _frame(self, message: Any) -> Frame:
        if isinstance(message, str):
            return {"command": "ack", "id": message}
        if isinstance(message, bytes):
            return dict(json.loads(message))
        address, tracking, encoded, ask = message
        frame = {"command": "emit", "tuple": unpack(encoded), "need_task_ids": ask, "task": address >> 32}
        frame["stream"] = self._streams[address % 2**32]["name"]
        if isinstance(tracking, int | None):
            return frame | {"id": tracking}
        return frame | {"anchors": [tracking] if isinstance(tracking, str) else tracking}


def _messages(frame: Frame | list[int]) -> list[list[Any]]:
    sync = ["sync", False]
    if isinstance(frame, list):
        return [["task_ids", frame]]
    if frame.get("stream") == HEARTBEAT_STREAM:
        return [sync]
    if "tuple" in frame:
        return [["inputs", frame["comp"], frame["stream"], frame["task"], int(frame["id"]), [frame["tuple"]]]]
    name = frame["command"]
    return [
        [name, [frame["id"]]] if name in ("ack", "fail") else [name, 1] if name == "next" else [name],
        sync,
    ]
