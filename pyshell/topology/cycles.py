"""Finds the bolts whose output can come back to them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyshell.topology.graph import Node

QUEUE_SIZE_KEY = "topology.executor.receive.buffer.size"
# A cycle deadlocks when its queues are full, so it gets eight times Storm's 32,768 places.
QUEUE_SIZE_FOR_CYCLES = 2**18


def on_cycles(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node in _upstream(node)]


def _upstream(node: Node) -> set[Node]:
    found: set[Node] = set()
    waiting = [node]
    while waiting:
        sources = {each.source for each in waiting.pop().inputs} - found
        found |= sources
        waiting += sources
    return found
