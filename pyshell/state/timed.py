"""What the stateful bolts that work by event time share: a list of entries for each key, and late inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from pyshell.components.bolts.loop import BoltLoop
from pyshell.errors import UsageError
from pyshell.protocol.tuples import Tuple
from pyshell.state.bolt import StatefulBolt

if TYPE_CHECKING:
    from pyshell.state.policy import Keyed


class TimedBolt(StatefulBolt):
    late_stream: str | None = None

    # A key's stored state is {_KIND: entries}, and is deleted with its last entry.
    _KIND: str
    # Gives the part of its key that an input of some time is most likely to need from the store.
    _likely_part: Callable[[float], float] | None = None

    def on_late(self, tup: Tuple) -> None:
        """Handles an input that came too late. By default it goes to `late_stream`, or else is reported.

        Args:
            tup: The input, which is counted in the metric `pyshell.state.late` in any case.
        """
        if self.late_stream is not None:
            self.emit(tup.values, stream=self.late_stream)
        else:
            self._storm.session.reporter.warn(
                f"{type(self).__name__} drops {tuple(tup.values)!r:.200}, since its time is {self.timestamp} "
                f"and event time has reached {self.event_time}: raise the spout's lag, or set late_stream."
            )

    def _no_state(self, *_: object) -> NoReturn:
        raise UsageError(
            f"{type(self).__name__} keeps its {self._KIND} in the state of each key, so self.state cannot be "
            "used. For state of your own, put a StatefulBolt after it."
        )

    state = property(_no_state, _no_state, _no_state, "Not available: using it raises UsageError.")

    def _turn(self, part: float | None) -> Any:
        return self._storm.policy.turn if part is None else self._storm.policy.part(part)

    def _stored_entries(self, part: float | None = None) -> list[Any]:
        """Changes to the list are stored."""
        state = self._turn(part).read(lambda: {self._KIND: []})
        if type(state) is not dict or self._KIND not in state:
            raise UsageError(
                f"The state of key {self.key!r:.200} holds no {self._KIND}, so another kind of bolt stored "
                "it: give this bolt another name, or use `pyshell state clear`."
            )
        entries: list[Any] = state[self._KIND]
        return entries

    def _keep_only(self, entries: list[Any], part: float | None = None) -> None:
        if entries:
            self._turn(part).assign({self._KIND: entries})
        else:
            self._turn(part).delete()

    def _pass_on_late(self, tup: Tuple) -> None:
        self.on_late(tup)
        self._storm.policy.late += 1

    def _require_methods(self, *signatures: str) -> None:
        for signature in signatures:
            if getattr(self, signature.partition("(")[0]).__module__.startswith("pyshell.state."):
                raise UsageError(f"{type(self).__name__} must define {signature}.")

    def _check_on_start(self, inputs: list[tuple[str, str]]) -> None:
        """Checks the settings, after `initialize`. `inputs` are components and streams, as declared."""
        raise NotImplementedError

    def _make_policy(self, loop: BoltLoop) -> Keyed:
        from pyshell.state.timed_policy import Timed

        return Timed(loop, self._surroundings)
