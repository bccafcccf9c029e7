"""The bolt that works on many inputs at once."""

from __future__ import annotations

from pyshell.components.bolt import Bolt
from pyshell.components.bolt_loop import BoltLoop
from pyshell.runtime.session import Session


class AsyncBolt(Bolt):
    """Runs `process` as an asyncio task for each input. Any hook may be `async def`; all share one loop."""

    concurrency = 100
    timeout: float | None = None

    def _make_loop(self, session: Session) -> BoltLoop:
        from pyshell.components.async_loop import AsyncLoop  # Keeps asyncio off other components' start-up.

        return AsyncLoop(self, session)
