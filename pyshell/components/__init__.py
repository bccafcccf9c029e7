"""What users subclass."""

from pyshell.components.bolt import Bolt
from pyshell.components.component import Component
from pyshell.components.message import Message
from pyshell.components.reliable import ReliableSpout
from pyshell.components.retry import Backoff
from pyshell.components.source import SourceSpout
from pyshell.components.spout import Spout
from pyshell.components.streams import Stream, declared_streams

__all__ = [
    "Backoff",
    "Bolt",
    "Component",
    "Message",
    "ReliableSpout",
    "SourceSpout",
    "Spout",
    "Stream",
    "declared_streams",
]
