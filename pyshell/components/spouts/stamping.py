"""What a reliable spout does for the stateful bolts below it: it stamps its messages, and sends pulses."""

from __future__ import annotations

import math
import time
from typing import Any

from pyshell.components.settings import SECONDS, SECONDS_FROM_0, check_settings
from pyshell.components.spouts.sequences import Sequences, Ticket, unix_seconds
from pyshell.components.stamps import PULSE_STREAM, STAMPS_KEY, Position, Report, as_row, encode_for
from pyshell.errors import UsageError
from pyshell.protocol.routes import Route
from pyshell.protocol.wire import Encoded

PULSE_SECONDS = 0.2
# A pulse that says nothing new is sent this often, for a task that has restarted.
REPEAT_SECONDS = 1.0


class Stamper:
    def __init__(self, cache: Any) -> None:
        self.cache, self._spout, session = cache, cache.spout, cache.session
        context = session.handshake.context
        self.sequences = Sequences(context.component_id, time.time, session.reporter.warn, self._spout)
        self._needed = session.handshake.conf[STAMPS_KEY].get("needed", ())
        self._last_pulse: list[Report] | None = None
        self._pulse_at = self._repeat_at = -math.inf
        self._last_positions: dict[str, Position] = {}

    def check_settings(self) -> None:
        check_settings(self._spout, lag=SECONDS_FROM_0, idle_after=SECONDS)
        plan = self.cache.session.handshake.conf[STAMPS_KEY]
        if self._spout.time_field is not None and plan.get("timed") is False:
            raise UsageError(
                f"{type(self._spout).__name__} had no time_field when it was declared, so the bolts below it "
                "would go by the clock: set it on the class or in __init__, not in initialize."
            )

    def encode(
        self, route: Route, values: Any, message_id: Any, origin: Any
    ) -> tuple[Encoded, Ticket | None]:
        """The ticket is to be closed when the message has left the cache."""
        spout, fields, seconds = self._spout, route.fields or (), None
        if route.stream not in self._needed and spout.dead_letter_stream not in self._needed:
            return route.encode(values), None
        if spout.time_field is not None and spout.time_field in fields:
            values = as_row(values, fields)
            seconds = unix_seconds(values[fields.index(spout.time_field)], "The event time")
        ticket = self.open(message_id, origin, seconds)
        try:
            encoded = encode_for(route, values, ticket)
        except BaseException:
            ticket.close()
            raise
        if isinstance(message_id, Position) and route.stream in self._needed:
            self._note_position(route.stream, message_id)
        return encoded, ticket

    def _note_position(self, stream: str, position: Position) -> None:
        if self._last_positions.get(stream) == position:
            self.cache.session.reporter.warn_once(
                f"{type(self._spout).__name__} emits one Position twice on the stream {stream!r}, so a "
                "stateful bolt may drop the second as a repeat. Emit a record once, and split it in a bolt."
            )
        self._last_positions[stream] = position

    def open(self, message_id: Any, origin: Any, seconds: float | None) -> Ticket:
        return self.sequences.open(message_id, seconds)

    def open_unfit(self, message_id: Any, origin: Any) -> Ticket:
        """For a record that may yet be decoded. Its time is not known, so the watermark stays where it is."""
        ticket = self.open(message_id, origin, None)
        ticket.time = -math.inf
        return ticket

    def reports(self) -> list[Report] | None:
        return self.sequences.reports(self.cache.has_room(), self.cache.status().get("finished", False))

    def pulse(self, now: float) -> None:
        """Called in every poll."""
        if now >= self._pulse_at:
            self._pulse_at = now + PULSE_SECONDS
            reports, loop = self.reports(), self.cache.loop
            is_due = reports != self._last_pulse or now >= self._repeat_at
            if is_due and reports is not None and self._needed:
                self._last_pulse, self._repeat_at = reports, now + REPEAT_SECONDS
                route = loop.routes[PULSE_STREAM, None]
                # Not through the loop, which would count it as work.
                loop.outbox.send((route.address, None, route.encode([reports]), False))
