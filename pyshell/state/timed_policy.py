"""Starts a bolt that works by event time, and counts its late inputs."""

from __future__ import annotations

from pyshell.components.metrics import Counter
from pyshell.components.settings import Rule, check_settings, own_attribute
from pyshell.components.stamps import STAMP_FIELD
from pyshell.errors import UsageError
from pyshell.state.policy import Keyed
from pyshell.state.timed import TimedBolt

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
        self.bolt._prepare(list(self._key_positions))
        if self.bolt.late_stream is not None and type(self.bolt).on_late is TimedBolt.on_late:
            self._check_late_stream(self.bolt.late_stream)
        self.loop.metrics.build_in(Counter, "state.late", lambda: self.late)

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
