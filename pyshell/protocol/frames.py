"""Frames: one JSON value, then the line `end`."""

from __future__ import annotations

from _json import encode_basestring_ascii
from typing import Any

from ujson import dumps, loads

from pyshell.errors import ProtocolError

END = "\nend\n"
SYNC = f'{{"command":"sync"}}{END}'
EMIT = '{"command":"emit","need_task_ids":false,'
EMIT_FOR_TASK_IDS = '{"command":"emit",'
LOG_LEVELS = {"trace": 0, "debug": 1, "info": 2, "warn": 3, "warning": 3, "error": 4, "critical": 4}

# Twice what an emit may hold, since a host escapes text in its own way.
MAX_FRAME_BYTES = 128 * 2**20
# Storm keeps errors in ZooKeeper, whose nodes hold 1 MB.
MAX_TEXT_CHARS = 32_000

# Text as JSON. For short text, a call of ujson costs several times as much.
quote = encode_basestring_ascii

_END_BYTES = END.encode()


class Decoder:
    """Turns bytes, cut anywhere, into frames, in time linear in their size."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        buffer = self._unfinished
        searched = max(0, len(buffer) - len(_END_BYTES) + 1)
        buffer += data
        last = buffer.rfind(_END_BYTES, searched)
        if last < 0:
            if len(buffer) > MAX_FRAME_BYTES:
                raise ProtocolError(f"Storm sent a frame of more than {MAX_FRAME_BYTES >> 20} MiB.")
            return []
        complete = bytes(buffer[:last])
        del buffer[: last + len(_END_BYTES)]
        try:
            # One call for the whole read costs less than one per frame. Equal lengths replace in one pass.
            frames: list[Any] = loads(b"[%b]" % complete.replace(_END_BYTES, b",    "))
        except ValueError:
            frames = [_decode(text) for text in complete.split(_END_BYTES)]
        return frames

    def finish(self) -> None:
        """At the end of input: a host that is stopped may cut a frame short, but it sends nothing else."""
        rest = self._unfinished.lstrip()
        if rest and not rest.startswith((b"{", b"[")):
            raise unexpected(bytes(rest[:200]), "a JSON frame")


def _decode(text: bytes) -> Any:
    try:
        return loads(text)
    except ValueError as error:
        raise unexpected(text[:200], f"a JSON frame ({error})") from None


def unexpected(received: object, expected: str) -> ProtocolError:
    return ProtocolError(f"Expected {expected} from Storm, but got {received!r:.200}")


def frame(**fields: Any) -> str:
    return dumps(fields) + END


def shorten(text: str) -> str:
    """Keeps both ends, because a traceback's cause comes last."""
    if len(text) <= MAX_TEXT_CHARS:
        return text
    half = MAX_TEXT_CHARS // 2
    return f"{text[:half]} [{len(text) - 2 * half} characters left out] {text[-half:]}"
