"""The bolt that works on many inputs at once."""

from __future__ import annotations

from pyshell.components.bolts.bolt import Bolt
from pyshell.components.bolts.loop import BoltLoop
from pyshell.components.bolts.policy import BoltPolicy


class AsyncBolt(Bolt):
    """Works on many inputs at once: runs `async def process` as an asyncio task for each.

    An input is acked when its task returns. Any hook may be `async def`, and all share one event loop.

    Attributes:
        concurrency: The most tasks at once. Further input waits in Storm. Default: 100.
        timeout: Seconds until a task is cancelled and its input is failed. By default `extend_timeouts_for`,
            or else the message timeout.

    Example:
        ```python
        class Lookup(AsyncBolt):
            outputs = ["name"]

            async def process(self, tup):
                self.emit([await fetch_name(tup["id"])])
        ```
    """

    concurrency = 100
    timeout: float | None = None

    def _inputs_needed(self) -> float:
        return self.concurrency if isinstance(self.concurrency, int) else 0

    def _make_policy(self, loop: BoltLoop) -> BoltPolicy:
        # Keeps asyncio off other components' start-up.
        from pyshell.components.bolts.event_loop import Concurrently

        return Concurrently(loop)
