"""Frames that older code writes by hand. They pass the same checks as any other, so none halts a worker."""

from __future__ import annotations

from typing import Any

from pyshell.errors import UsageError
from pyshell.protocol.frames import LOG_LEVELS


def send_raw(component: Any, message: Any) -> list[int] | None:
    """Carries out a multilang frame. Returns the task ids, if the frame asks for them."""
    loop = component._storm
    tasks: list[int] | None = None
    match message, loop.kind:
        case {"command": "emit", "tuple": values}, kind:
            stream, task = message.get("stream"), message.get("task")
            need_task_ids = task is None and message.get("need_task_ids", True)
            if kind == "bolt":
                tasks = loop.emit(values, stream, message.get("anchors") or (), task, need_task_ids)
            else:
                route = loop.routes[stream, task]
                tasks = loop.emit(route, route.encode(values), message.get("id"), need_task_ids)
        case {"command": "ack" | "fail" as verdict, "id": tup_id}, "bolt":
            loop.settle(tup_id, verdict)
        case {"command": "log", "msg": text}, _:
            names = [name for name, number in LOG_LEVELS.items() if number == message.get("level")]
            loop.session.reporter.log(str(text), names[0] if names else "info")
        case {"command": "error", "msg": text}, _:
            loop.session.reporter.error(str(text))
        case {"command": "metrics", "name": name, "params": value}, _:
            component.report_metric(name, value)
        case {"command": "sync"}, _:
            # The loop answers heartbeats and ends turns, and one more sync would put the host out of step.
            loop.session.progress += 1
        case _:
            raise UsageError(f"A {loop.kind} cannot send {message!r:.200}: it is no multilang command.")
    return tasks
