"""The interface of Storm's own storm.py on pyshell's runtime, so that its scripts run unchanged."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NoReturn

import pyshell
from pyshell.components.pystorm import send_raw

# Bolt or Spout, once a component runs.
MODE: type | None = None
# While it is set, every emit of a bolt is anchored to it alone.
ANCHOR_TUPLE: Tuple | None = None

json_encode = json.dumps
json_decode = json.loads

# Until `run`, one that refuses every call.
_component = pyshell.Component()


class Tuple:
    def __init__(self, id: str, component: str, stream: str, task: int, values: list[Any]) -> None:
        self.id = id
        self.component = component
        self.stream = stream
        self.task = task
        self.values = values

    def __repr__(self) -> str:
        parts = [f"{name}={value!r}" for name, value in sorted(vars(self).items())]
        return f"<{type(self).__name__} {' '.join(parts)}>"

    def is_heartbeat_tuple(self) -> bool:
        return self.stream == "__heartbeat"


class _BoltScript:
    def initialize(self, stormconf: dict[str, Any], context: dict[str, Any]) -> None:
        """Runs once, before any input."""

    def process(self, tuple: Tuple) -> None:
        """Handles one input, or a tick."""


class Bolt(_BoltScript):
    """Anchors, acks and fails by itself. An exception ends the process."""

    def run(self) -> NoReturn:
        _run(Bolt, _BoltAdapter(self, basic=False))


class BasicBolt(_BoltScript):
    """Emits are anchored to the input. Returning acks it, and an exception fails it."""

    def run(self) -> NoReturn:
        _run(Bolt, _BoltAdapter(self, basic=True))


class Spout:
    """An exception ends the process."""

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        """Runs once, before any other method."""

    def nextTuple(self) -> None:
        """Emits what is ready."""

    def ack(self, id: Any) -> None:
        """The message's whole tree was processed."""

    def fail(self, id: Any) -> None:
        """A tuple in the message's tree failed or timed out."""

    def activate(self) -> None:
        """The topology was activated."""

    def deactivate(self) -> None:
        """The topology was deactivated."""

    def run(self) -> NoReturn:
        _run(Spout, _SpoutAdapter(self))


class _BoltAdapter(pyshell.Bolt):
    def __init__(self, script: _BoltScript, basic: bool) -> None:
        self.script = script
        self.basic = self.auto_ack = basic
        self.exit_on_exception = not basic

    def initialize(self, storm_conf: dict[str, Any], context: pyshell.Context) -> None:
        self.script.initialize(storm_conf, context)

    def process(self, tup: pyshell.Tuple) -> None:
        global ANCHOR_TUPLE
        theirs = Tuple(tup.id, tup.component, tup.stream, tup.task, list(tup.values))
        if self.basic:
            ANCHOR_TUPLE = theirs
        try:
            self.script.process(theirs)
        finally:
            if self.basic:
                ANCHOR_TUPLE = None

    process_tick = process


class _SpoutAdapter(pyshell.Spout):
    exit_on_exception = True

    def __init__(self, script: Spout) -> None:
        self.script = script

    def initialize(self, storm_conf: dict[str, Any], context: pyshell.Context) -> None:
        self.script.initialize(storm_conf, context)

    def next_tuple(self) -> None:
        self.script.nextTuple()

    def ack(self, tup_id: Any) -> None:
        self.script.ack(tup_id)

    def fail(self, tup_id: Any) -> None:
        self.script.fail(tup_id)

    def activate(self) -> None:
        self.script.activate()

    def deactivate(self) -> None:
        self.script.deactivate()


def _run(mode: type, adapter: _BoltAdapter | _SpoutAdapter) -> NoReturn:
    global MODE, _component
    # Error reports name a component by its class.
    adapter.__class__ = type(type(adapter.script).__name__, (type(adapter),), {})
    MODE, _component = mode, adapter
    adapter.run()


def _bolt_emit(
    tup: Sequence[Any],
    stream: str | None = None,
    anchors: Iterable[Tuple] = (),
    directTask: int | None = None,
) -> dict[str, Any]:
    chosen = anchors if ANCHOR_TUPLE is None else [ANCHOR_TUPLE]
    # A tick is acked for the script, which may still hold it, and it belongs to no tree.
    ids = [anchor.id for anchor in chosen if anchor.stream != "__tick"]
    return {"command": "emit", "tuple": tup, "stream": stream, "anchors": ids, "task": directTask}


def _spout_emit(
    tup: Sequence[Any], stream: str | None = None, id: Hashable | None = None, directTask: int | None = None
) -> dict[str, Any]:
    return {"command": "emit", "tuple": tup, "stream": stream, "id": id, "task": directTask}


def emit(*args: Any, **kwargs: Any) -> list[int] | None:
    """Takes (tup, stream, anchors) in a bolt and (tup, stream, id) in a spout. Returns the task ids."""
    return send_raw(_component, (_spout_emit if MODE is Spout else _bolt_emit)(*args, **kwargs))


def emitDirect(task: int, *args: Any, **kwargs: Any) -> None:
    emit(*args, **kwargs, directTask=task)


def emitBolt(*args: Any, **kwargs: Any) -> None:
    sendMsgToParent(_bolt_emit(*args, **kwargs))


def emitSpout(*args: Any, **kwargs: Any) -> None:
    sendMsgToParent(_spout_emit(*args, **kwargs))


def readTaskIds() -> list[int]:
    return _component.read_task_ids()


def sendMsgToParent(msg: dict[str, Any]) -> None:
    _component.send_message(msg)


def ack(tup: Tuple) -> None:
    sendMsgToParent({"command": "ack", "id": tup.id})


def fail(tup: Tuple) -> None:
    sendMsgToParent({"command": "fail", "id": tup.id})


def sync() -> None:
    sendMsgToParent({"command": "sync"})


def reportError(msg: object) -> None:
    sendMsgToParent({"command": "error", "msg": msg})


def rpcMetrics(name: str, params: Any) -> None:
    _component.report_metric(name, params)


def log(msg: object, level: int = 2) -> None:
    sendMsgToParent({"command": "log", "msg": msg, "level": level})


def logTrace(msg: object) -> None:
    log(msg, 0)


def logDebug(msg: object) -> None:
    log(msg, 1)


def logInfo(msg: object) -> None:
    log(msg, 2)


def logWarn(msg: object) -> None:
    log(msg, 3)


def logError(msg: object) -> None:
    log(msg, 4)


def __getattr__(name: str) -> NoReturn:
    if name.startswith(("read", "pending_")) or name in ("initComponent", "sendpid"):
        raise AttributeError(
            f"pyshell reads from Storm itself, so there is no storm.{name}: "
            "move the body of your loop into a Bolt or a Spout, and call its run()."
        )
    raise AttributeError(f"module 'storm' has no attribute {name!r}")
