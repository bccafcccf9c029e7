"""The stateful bolt, as users subclass it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pyshell.components import Bolt
from pyshell.components.bolts.loop import BoltLoop, input_id
from pyshell.errors import UsageError
from pyshell.protocol.tuples import Tuple

if TYPE_CHECKING:
    from datetime import datetime

    from pyshell.state.policy import Keyed, Surroundings


class StatefulBolt(Bolt):
    """Keeps a state for each key, which each message changes once, through replays, crashes and redeploys.

    Its inputs are grouped with `fields(...)` or `global_()`. What `process` and `on_timer` do to the state,
    their timers and their emits are committed together if they return, and undone if they raise.

    Attributes:
        state_ttl: Seconds after its last change until a key's state is forgotten, or None for never.
        state_cache_bytes: How much memory a task spends on states that it may need again. Default: 16 MiB.
        max_outbox: How many of a task's emits may be undelivered before it waits. Default: 100,000.

    Example:
        ```python
        class Totals(StatefulBolt):
            outputs = ["customer", "total"]

            def initial_state(self):
                return Decimal(0)

            def process(self, tup):
                self.state += tup["amount"]
                self.emit([self.key, self.state])
        ```
    """

    state_ttl: float | None = None
    state_cache_bytes: int = 16 * 2**20
    max_outbox: int = 100_000

    _storm: Any
    # Set by StatefulHarness.
    _surroundings: Surroundings | None = None

    def initial_state(self) -> Any:
        """The state of a key that has none. By default None."""

    def on_timer(self, at: float) -> None:
        """Handles a timer of `self.key`. If it raises, the timer is tried again a second later.

        Args:
            at: The time that the timer was set for, in Unix seconds.
        """
        raise NotImplementedError(f"{type(self).__name__} sets timers, so it must define on_timer(self, at).")

    @property
    def key(self) -> Any:
        """The grouped field's value, a tuple of several, or None under `global_()`."""
        return self._storm.policy.turn.key

    @property
    def state(self) -> Any:
        """The state of `self.key`: what `emit` takes. Assign it, change it in place, or `del` it."""
        return self._storm.policy.turn.read(self.initial_state)

    @state.setter
    def state(self, state: Any) -> None:
        self._storm.policy.turn.assign(state)

    @state.deleter
    def state(self) -> None:
        self._storm.policy.turn.delete()

    @property
    def now(self) -> float:
        """The clock, in Unix seconds. Unlike `time.time()`, a harness can move it."""
        return float(self._storm.policy.now())

    @property
    def event_time(self) -> float:
        """The watermark, or minus infinity at first. An input whose `timestamp` is earlier is late."""
        return float(self._storm.policy.engine.event_time)

    @property
    def timestamp(self) -> float:
        """The event time of the current input or timer. Emits carry it on, and it may be assigned."""
        return float(self._storm.policy.turn.timestamp)

    @timestamp.setter
    def timestamp(self, time: float | datetime) -> None:
        self._storm.policy.turn.move_to(time)

    def set_timer(self, at: float | datetime, event_time: bool = False) -> None:
        """Has `on_timer` called for `self.key`, once. Setting the same timer again changes nothing.

        Args:
            at: Unix seconds, or a datetime with a time zone.
            event_time: Whether to wait for event time to get there, and not for the clock.

        Raises:
            UsageError: `at` is no such time.
        """
        self._storm.policy.turn.change_timer(at, event_time, is_set=True)

    def cancel_timer(self, at: float | datetime, event_time: bool = False) -> None:
        """Takes back a timer of `self.key`, if it is set.

        Args:
            at: As it was given to `set_timer`.
            event_time: As it was given to `set_timer`.
        """
        self._storm.policy.turn.change_timer(at, event_time, is_set=False)

    def emit(
        self,
        tup: Sequence[Any] | None = None,
        stream: str | None = None,
        anchors: Iterable[Tuple | str] | None = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
        *,
        values: Sequence[Any] | None = None,
    ) -> None:
        """Stores a tuple with the state. It is sent after the commit, and again until it is acked.

        Args:
            tup: A value for each of the stream's fields.
            stream: The stream's name, unless it is the default one.
            anchors: Ignored, since the emit is tracked by itself.
            direct_task: Not supported.
            need_task_ids: Not supported.
            values: Another name for `tup`.

        Raises:
            UsageError: A value cannot travel, or the call is not from `process` or `on_timer`.
        """
        if direct_task is not None or need_task_ids:
            raise UsageError(
                "A stateful bolt's emit is sent later, so it knows no tasks: use a bolt after it."
            )
        self._storm.policy.emit(values if tup is None else tup, stream)

    def ack(self, tup: Tuple | str) -> None:
        """Does nothing: `tup` is acked when its changes have been committed."""

    def fail(self, tup: Tuple | str) -> None:
        """Fails the current input, `tup`, and undoes all that `process` does for it."""
        self._storm.policy.refuse(input_id(tup))

    def _inputs_needed(self) -> float:
        """A commit takes about as long for this many as for one."""
        return 250

    def _make_policy(self, loop: BoltLoop) -> Keyed:
        from pyshell.state.policy import Keyed  # So that only a process with state pays for loading it.

        return Keyed(loop, self._surroundings)
