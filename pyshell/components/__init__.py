"""What users subclass."""

from pyshell.components.async_bolt import AsyncBolt
from pyshell.components.batching import BatchingBolt, TicklessBatchingBolt
from pyshell.components.bolt import Bolt
from pyshell.components.component import Component
from pyshell.components.message import Message
from pyshell.components.reliable import ReliableSpout
from pyshell.components.retry import Backoff
from pyshell.components.source import SourceSpout
from pyshell.components.spout import Spout
from pyshell.components.streams import Stream, declared_streams
from pyshell.components.windowed import WindowedBolt
from pyshell.components.windows import Window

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
