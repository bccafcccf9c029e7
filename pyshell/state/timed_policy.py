"""The policy of a bolt that works by event time.

Behind a slow partition a key may have thousands of open windows, and an input must not pay for all of them.
So a key can have parts: further states, each under the key and a time, that change with the handler's turn.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

from pyshell.components.metrics import Counter
from pyshell.components.settings import Rule, check_settings, own_attribute
from pyshell.components.stamps import STAMP_FIELD
from pyshell.errors import UsageError
from pyshell.protocol.packed_values import pack
from pyshell.state.format import EVENT, stored_key
from pyshell.state.policy import Keyed
from pyshell.state.timed import TimedBolt
from pyshell.state.turn import Turn

_NO_TTL = Rule("None, as what this bolt stores goes when its time is up", lambda value: value is None)


class Timed(Keyed):
    late = 0

    def start(self) -> None:
        super().start()
        check_settings(self.bolt, state_ttl=_NO_TTL)
        # A WindowedBolt has these. Passing over them would window by the clock, with no sign of it.
        for setting in ("time_field", "lag"):
            if own_attribute(self.bolt, setting) is not None:
                raise UsageError(
                    f"{type(self.bolt).__name__} gets its event time from the spouts: set {setting} on the "
                    "spout, and take it out here."
                )
        self.bolt._check_on_start(list(self._key_positions))
        if self.bolt.late_stream is not None and type(self.bolt).on_late is TimedBolt.on_late:
            self._check_late_stream(self.bolt.late_stream)
        sources = self._plan["sources"].values()
        if {timed for timed, is_outbox in sources if not is_outbox} == {True, False}:
            self.session.reporter.warn_once(
                f"Only some spouts above {type(self.bolt).__name__} have a time_field. The others' tuples "
                "get the time of their arrival, which is wrong while a backlog is read."
            )
        self.last_inherited_timer = self.engine.store.last_timer(EVENT)
        self.loop.metrics.build_in(Counter, "state.late", lambda: self.late)

    def part(self, time: float) -> Turn:
        """A part of the current key."""
        if time not in self._parts:
            key, fields = _part_key(stored_key(self.turn.fields), time), [*self.turn.fields, time]
            self._parts[time] = key, pack(fields), Turn(fields, self.engine.cache.get(key, self.now()), time)
        return self._parts[time][2]

    def wake(self) -> None:
        # Together, as the engine does for the keys themselves.
        if self._arrived and (likely_part := self.bolt._likely_part):
            now = self.now()
            self.engine.cache.prefetch(
                _part_key(stored_key(fields), likely_part(now if stamp[3] is None else stamp[3]))
                for _, fields, stamp in self._arrived
            )
        super().wake()

    def _take(self, turn: Turn, handler: Callable[[Any], object], argument: object) -> None:
        self._parts: dict[float, tuple[bytes, bytes, Turn]] = {}
        super()._take(turn, handler, argument)
        # All are packed before any is kept, since packing may fail.
        for key, spelling, packed in [(*each[:2], each[2].outcome()) for each in self._parts.values()]:
            if packed is not None:
                self.engine.cache.put(key, spelling, packed, self.now())

    def _check_late_stream(self, late_stream: str) -> None:
        late_fields = self.loop.routes[late_stream, None].fields or ()
        for source, stream, _ in self._plan["keys"]:
            sent = self.session.handshake.context.input_fields(source, stream) or ()
            fields = [field for field in sent if field != STAMP_FIELD]
            if len(fields) != len(late_fields):
                raise UsageError(
                    f"{type(self.bolt).__name__} passes late tuples on as they are, but {late_stream!r} has "
                    f"{len(late_fields)} fields, and {self._names.get(source, source)!r} emits "
                    f"{', '.join(fields)}. Give it as many, or define on_late(self, tup)."
                )


def _part_key(key: bytes, time: float) -> bytes:
    """No stored key starts with another one, so this is nobody's key."""
    return key + struct.pack(">d", time)
