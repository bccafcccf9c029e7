"""What users subclass."""

from pyshell.components.bolts.async_bolt import AsyncBolt
from pyshell.components.bolts.batching import BatchingBolt, TicklessBatchingBolt
from pyshell.components.bolts.bolt import Bolt
from pyshell.components.bolts.window_bounds import Window
from pyshell.components.bolts.windowed import WindowedBolt
from pyshell.components.component import Component
from pyshell.components.spouts.message import Message
from pyshell.components.spouts.reliable import ReliableSpout
from pyshell.components.spouts.retry import Backoff
from pyshell.components.spouts.source import SourceSpout
from pyshell.components.spouts.spout import Spout
from pyshell.components.streams import Stream, declared_streams

__all__ = [
    "AsyncBolt",
    "Backoff",
    "BatchingBolt",
    "Bolt",
    "Component",
    "Message",
    "ReliableSpout",
    "SourceSpout",
    "Spout",
    "Stream",
    "TicklessBatchingBolt",
    "Window",
    "WindowedBolt",
    "declared_streams",
]
