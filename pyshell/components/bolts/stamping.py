"""The loop of a bolt that has to do with state: it takes stamps off inputs, and puts them on emits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

from pyshell.components.bolts.loop import BoltLoop
from pyshell.components.bolts.policy import CURRENT, BoltPolicy
from pyshell.components.stamps import (
    OUTBOX,
    STAMP_FIELD,
    STAMPS_KEY,
    Stamp,
    StampedRoute,
    next_stamp,
    path_step,
)
from pyshell.errors import UsageError
from pyshell.protocol.tuples import Tuple, values_type
from pyshell.runtime.session import Session


class StampedTuple(Tuple):
    _stamp: Stamp | None

    @property
    def number(self) -> int | None:
        return self._stamp[1] if self._stamp and self._stamp[0].startswith(OUTBOX) else None

    @cached_property
    def _emits(self) -> dict[str, Iterator[int]]:
        return {}

    def __repr__(self) -> str:
        return repr(Tuple(*self))

    def __getstate__(self) -> dict[str, Any]:
        return {"_stamp": self._stamp}


class StampingLoop(BoltLoop):
    def __init__(self, bolt: Any, session: Session, make_policy: Callable[[BoltLoop], BoltPolicy]) -> None:
        plan, context = session.handshake.conf[STAMPS_KEY], session.handshake.context
        self._needed = frozenset(plan.get("needed", ()))
        # The bolts that outboxes stand for.
        self._names: dict[str, str] = plan.get("names", {})
        self._to_all = {
            (self._names.get(source, source), stream)
            for source, streams in context.get("source->stream->grouping", {}).items()
            for stream, grouping in streams.items()
            if grouping.get("type") == "ALL"
        }
        self._task_index = context.task_index
        self._inputs: dict[str, Tuple] = {}
        super().__init__(bolt, session, make_policy)
        self._stamps_emits = any(STAMP_FIELD in each for each in context["stream->outputfields"].values())

    def open_inputs(
        self, source: str, stream: str, task: int, ids: list[str], rows: list[Any]
    ) -> list[Tuple]:
        fields = self.session.handshake.context.input_fields(source, stream) or ()
        stamped = fields[-1:] == (STAMP_FIELD,)
        stamps = [row.pop() for row in rows] if stamped else []
        name = self._names.get(source, source)
        if fields:
            self._values_classes[name, stream] = values_type(fields[:-1] if stamped else fields)
        inputs = super().open_inputs(name, stream, task, ids, rows)
        if stamped:
            inputs = list(map(tuple.__new__, repeat(StampedTuple), inputs))
            for tup, stamp in zip(inputs, stamps, strict=True):
                tup._stamp = stamp  # type: ignore[attr-defined]
        if self._stamps_emits:
            if len(self._inputs) > 2 * len(self.ledger.open):
                self._inputs = {key: tup for key, tup in self._inputs.items() if key in self.ledger.open}
            self._inputs.update(zip(ids, inputs, strict=True))
        return inputs

    def emit(
        self,
        values: Sequence[Any],
        stream: str | None,
        anchors: Iterable[Tuple | str] | None,
        direct_task: int | None,
        need_task_ids: bool,
    ) -> list[int] | None:
        route = self.routes[stream, direct_task]
        if not isinstance(route, StampedRoute):
            return super().emit(values, stream, anchors, direct_task, need_task_ids)
        ids = self._anchor_ids(anchors) if anchors is not None or not self._has_one_input() else CURRENT.get()
        ids = [ids] if isinstance(ids, str) else list(ids or ())
        # What a batch holds depends on timing, even when that is one input.
        single = len(ids) == 1 and (anchors is not None or self._has_one_input())
        encoded = route.stamped(values, self._stamp(route, ids[0] if single else None))
        if need_task_ids:
            return self.emit_for_task_ids(route, ids, encoded, self.ledger.emit)
        self.ledger.emit((route.address, ids, encoded, False))
        self.emitted += 1
        if self.outbox.needs_attention:
            self.outbox.attend()
        return None

    def _has_one_input(self) -> bool:
        return type(CURRENT.get()) is str and self.component.auto_anchor

    def _stamp(self, route: StampedRoute, anchor_id: str | None) -> object:
        anchor = None if anchor_id is None else self._inputs.get(anchor_id)
        stamp = getattr(anchor, "_stamp", None)
        if route.stream not in self._needed:
            return stamp
        if isinstance(anchor, StampedTuple) and stamp is not None:
            task = self._task_index if (anchor.component, anchor.stream) in self._to_all else None
            step = path_step(self.session.handshake.context.component_id, route.stream, task)
            return next_stamp(stamp, step, anchor._emits)
        if anchor_id is not None and anchor_id not in self.ledger.open:
            return None  # The ledger refuses it.
        raise UsageError(
            f"The stream {route.stream!r} leads to a stateful bolt, which tells a replay by the input that "
            "an emit comes from. So anchor each emit to exactly one input from a reliable spout, as in "
            "anchors=[tup], and leave sums of several inputs and work on ticks to a stateful bolt."
        )
