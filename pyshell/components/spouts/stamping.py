"""The loop of a reliable spout that has a stateful bolt below it: stamps its messages, and sends pulses."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pyshell.components.settings import SECONDS, SECONDS_FROM_0, check_settings
from pyshell.components.spouts.loop import SpoutLoop, SpoutPolicy
from pyshell.components.spouts.sequences import Sequences, Ticket, unix_seconds
from pyshell.components.stamps import PULSE_STREAM, STAMPS_KEY, Report, StampedRoute, as_row, encode_for
from pyshell.protocol.routes import Route
from pyshell.protocol.wire import Encoded, Incoming
from pyshell.runtime.session import Session

PULSE_SECONDS = 0.2
# A pulse that says nothing new is sent this often, for a task that has restarted.
REPEAT_SECONDS = 1.0


class StampingLoop(SpoutLoop):
    policy: Any

    def __init__(self, spout: Any, session: Session, make_policy: Callable[[SpoutLoop], SpoutPolicy]) -> None:
        self._needed = session.handshake.conf[STAMPS_KEY].get("needed", ())
        name = session.handshake.context.component_id
        self.sequences = Sequences(name, time.time, session.reporter.warn, spout)
        self._last_pulse: list[Report] | None = None
        self._pulse_at = self._repeat_at = -math.inf
        super().__init__(spout, session, make_policy)

    def start(self) -> None:
        super().start()
        check_settings(self.component, lag=SECONDS_FROM_0, idle_after=SECONDS)

    def handle(self, message: Incoming) -> None:
        if message[0] == "sync" and self._needed and (now := self.session.clock()) >= self._pulse_at:
            self._pulse_at = now + PULSE_SECONDS
            reports = self._reports()
            if reports and (reports != self._last_pulse or now >= self._repeat_at):
                self._last_pulse, self._repeat_at = reports, now + REPEAT_SECONDS
                route = self.routes[PULSE_STREAM, None]
                self.outbox.send((route.address, None, route.encode([reports]), False))
        super().handle(message)

    def emit(
        self,
        values: Sequence[Any],
        stream: str | None,
        tup_id: Hashable | None,
        direct_task: int | None,
        need_task_ids: bool,
    ) -> list[int] | None:
        route = self.routes[stream, direct_task]
        encoded, ticket = self.encode(route, values, tup_id)
        return self.policy.emit(route, encoded, tup_id, need_task_ids, ticket)  # type: ignore[no-any-return]

    def encode(self, route: Route, values: Any, tup_id: object) -> tuple[Encoded, Ticket | None]:
        """The ticket is to be closed when the message has left the cache."""
        spout, seconds = self.component, None
        if not isinstance(route, StampedRoute) and spout.dead_letter_stream not in self._needed:
            return route.encode(values), None
        fields = route.fields or ()
        if spout.time_field in fields:
            values = as_row(values, fields)
            seconds = unix_seconds(values[fields.index(spout.time_field)], "The event time")
        ticket = self.sequences.open(tup_id, seconds)
        try:
            return encode_for(route, values, ticket), ticket
        except BaseException:
            ticket.close()
            raise

    def _reports(self) -> list[Report] | None:
        """A source that knows more about its sequences has a `reports` of its own."""
        if hasattr(self.policy, "reports"):
            return self.policy.reports()  # type: ignore[no-any-return]
        finished = self.policy.status().get("finished", False)
        return self.sequences.reports(self.active and self.policy.has_room(), finished)
