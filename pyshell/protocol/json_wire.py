"""Standard multilang: each frame is one JSON value, then the line `end`."""

from __future__ import annotations

from _json import encode_basestring_ascii as quote  # For short text, ujson costs several times as much.
from collections.abc import Callable, Sequence
from typing import Any

from ujson import dumps, loads

from pyshell.protocol import wire
from pyshell.protocol.json_values import encode_json
from pyshell.protocol.tuples import HEARTBEAT_STREAM
from pyshell.protocol.values import checked_encoder
from pyshell.protocol.wire import Encoded, Incoming, Outgoing, Wire, frame_too_large, unexpected

END = b"\nend\n"

_SYNC = ("sync", False)
_EMIT = {False: '{"command":"emit","need_task_ids":false,', True: '{"command":"emit",'}


class JsonFrames:
    """Turns bytes, cut anywhere, into JSON values, in time linear in their size."""

    def __init__(self) -> None:
        self.unfinished = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        buffer = self.unfinished
        searched = max(0, len(buffer) - len(END) + 1)
        buffer += data
        last = buffer.rfind(END, searched)
        if last < 0:
            if len(buffer) > wire.MAX_FRAME_BYTES:
                raise frame_too_large()
            return []
        complete = bytes(buffer[:last])
        del buffer[: last + len(END)]
        try:
            # One call for the whole read costs less than one per frame. Equal lengths replace in one pass.
            frames: list[Any] = loads(b"[%b]" % complete.replace(END, b",    "))
        except ValueError:
            frames = [_decode(text) for text in complete.split(END)]
        return frames


def _decode(text: bytes) -> Any:
    try:
        return loads(text)
    except ValueError as error:
        raise unexpected(text[:200], f"a JSON frame ({error})") from None


class JsonWire(Wire):
    def __init__(self) -> None:
        self._frames = JsonFrames()

    def feed(self, data: bytes) -> list[Incoming]:
        messages: list[Incoming] = []
        run: Any = None  # The last message, while further inputs may join it.
        for frame in self._frames.feed(data):
            if type(frame) is not dict or "tuple" not in frame:
                messages += _messages_of(frame)
                run = None
                continue
            try:
                component, stream, task = frame["comp"], frame["stream"], frame["task"]
                tup_id, row = frame["id"], frame["tuple"]
                if type(tup_id) is not str or type(row) is not list or type(stream) is not str:
                    raise KeyError
            except KeyError:
                raise unexpected(frame, "a tuple with id, comp, stream, task and tuple") from None
            if run and run[3] == task and run[2] == stream and run[1] == component:
                run[4].append(tup_id)
                run[5].append(row)
            elif stream == HEARTBEAT_STREAM:
                messages.append(_SYNC)
                run = None
            else:
                messages.append(run := ("inputs", component, stream, task, [tup_id], [row]))
        return messages

    def finish(self) -> None:
        rest = self._frames.unfinished.lstrip()
        if rest and not rest.startswith((b"{", b"[")):
            raise unexpected(bytes(rest[:200]), "a JSON frame")

    def encode(self, messages: list[Outgoing]) -> bytes:
        frames = []
        message: Any
        for message in messages:
            if type(message) is str:
                frames.append(f'{{"command":"ack","id":{quote(message)}}}')
            elif type(message) is bytes:
                frames.append(message.decode())
            else:
                address, tracking, encoded, ask = message
                tracked = f'"anchors":[{quote(tracking)}],' if type(tracking) is str else _tracked(tracking)
                frames.append(f'{_EMIT[ask]}{address}{tracked}"tuple":{encoded}}}')
        return "\nend\n".join([*frames, ""]).encode()

    def address(self, stream: str, task: int | None) -> str:
        # Storm 2.6+ casts the task to Long, which small numbers are not; every host then cuts it to 32 bits.
        direct = "" if task is None else f'"task":{task + 2**32},'
        return direct if stream == "default" else f'"stream":{dumps(stream)},{direct}'

    def encoder(self, stream: str, fields: Sequence[str] | None) -> Callable[[Any], Encoded]:
        return checked_encoder(encode_json, fields)

    def decode_row(self, encoded: str) -> list[Any]:
        row: list[Any] = loads(encoded)
        return row


def _tracked(tracking: Sequence[str] | int | None) -> str:
    if isinstance(tracking, int):
        return f'"id":"{tracking}",'
    return "" if tracking is None else f'"anchors":[{",".join(map(quote, tracking))}],'


def _messages_of(frame: Any) -> Sequence[Incoming]:
    """In multilang every spout command ends with a sync."""
    name = frame.get("command") if type(frame) is dict else None
    if name in ("ack", "fail") and "id" in frame:
        serial = frame["id"]
        is_ours = type(serial) is str and serial.isdecimal() and len(serial) < 20
        return (name, [int(serial)] if is_ours else []), _SYNC
    if name == "next":
        return (name, 1), _SYNC
    if name in ("activate", "deactivate"):
        return (name,), _SYNC
    return [("task_ids" if type(frame) is list else "other", frame)]
