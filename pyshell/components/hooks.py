"""Guards around the methods that users override."""

from __future__ import annotations

from types import AsyncGeneratorType, CoroutineType, GeneratorType

from pyshell.components.settings import own_attribute
from pyshell.errors import UsageError

HOOKS = (
    *("initialize", "close", "process", "process_tick", "process_batch", "process_window"),
    *("next_tuple", "ack", "fail", "activate", "deactivate", "on_ack", "on_fail", "on_give_up"),
)
# As in `inspect`, which is slow to import.
CO_GENERATOR, CO_COROUTINE, CO_ASYNC_GENERATOR = 0x20, 0x80, 0x200


def check_hooks(component: object, awaited: bool) -> None:
    """Refuses a hook whose body would never run, since its input would be acked as if it had."""
    for name in HOOKS:
        # A decorator may well run what it wraps, so only the outermost function tells.
        flags = getattr(getattr(own_attribute(component, name), "__code__", None), "co_flags", 0)
        where = f"{type(component).__name__}.{name}"
        if flags & (CO_GENERATOR | CO_ASYNC_GENERATOR):
            raise UsageError(f"{where} uses `yield`, which only `source` may: call self.emit(values).")
        if flags & CO_COROUTINE and not awaited:
            raise UsageError(f"{where} is `async def`, which only an AsyncBolt awaits.")


def check_result(result: object) -> None:
    """The same for a decorated handler, by what it returned."""
    if isinstance(result, GeneratorType | CoroutineType | AsyncGeneratorType):
        raise UsageError(
            f"A handler returned {result!r}, which nothing runs: call self.emit, or use an AsyncBolt."
        )


def as_exception(error: BaseException) -> Exception:
    """Raises again what must end the process. A cancellation from `asyncio.run` is a failure like another."""
    if isinstance(error, Exception):
        return error
    if type(error).__name__ != "CancelledError":
        raise error
    failure = RuntimeError("Something that the handler waited for was cancelled.")
    failure.__cause__ = error
    return failure
