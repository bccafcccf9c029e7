"""The bolt that works on many inputs at once."""

from __future__ import annotations

from typing import Any

from pyshell.components.bolt import Bolt
from pyshell.components.bolt_loop import BoltLoop
from pyshell.protocol.handshake import Context
from pyshell.protocol.tuples import Tuple
from pyshell.runtime.session import Session


class AsyncBolt(Bolt):
    """Runs `process` as an asyncio task for each input. Every handler runs on the one event loop."""

    concurrency = 100
    timeout: float | None = None

    def initialize(self, storm_conf: dict[str, Any], context: Context) -> Any:
        """Runs once, before any input. May be `async def`."""

    def process(self, tup: Tuple) -> Any:
        """Write it as `async def`. Returning acks the input; an exception or the timeout fails it."""
        raise NotImplementedError(f"{type(self).__name__} must define async def process(self, tup).")

    def process_tick(self, tup: Tuple) -> Any:
        """Handles a tick. May be `async def`."""

    def close(self) -> Any:
        """Runs once the unfinished tasks are cancelled. May be `async def`."""

    def _make_loop(self, session: Session) -> BoltLoop:
        from pyshell.components.async_loop import AsyncLoop  # Keeps asyncio off other components' start-up.

        return AsyncLoop(self, session)
