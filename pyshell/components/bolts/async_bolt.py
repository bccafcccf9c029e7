"""The bolt that works on many inputs at once."""

from __future__ import annotations

from pyshell.components.bolts.bolt import Bolt
from pyshell.components.bolts.loop import BoltLoop
from pyshell.components.bolts.policy import BoltPolicy


class AsyncBolt(Bolt):
    """Runs `process` as an asyncio task for each input. Any hook may be `async def`; all share one loop."""

    concurrency = 100
    timeout: float | None = None

    def _inputs_needed(self) -> float:
        return self.concurrency if isinstance(self.concurrency, int) else 0

    def _make_policy(self, loop: BoltLoop) -> BoltPolicy:
        # Keeps asyncio off other components' start-up.
        from pyshell.components.bolts.event_loop import Concurrently

        return Concurrently(loop)
