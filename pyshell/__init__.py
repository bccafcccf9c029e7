"""Python spouts and bolts on Apache Storm."""

from pyshell.components import Backoff, Bolt, Component, Message, ReliableSpout, SourceSpout, Spout, Stream
from pyshell.errors import FailTuple, ProtocolError, PyshellError, StormWentAwayError, UsageError
from pyshell.protocol.handshake import Context
from pyshell.protocol.tuples import Tuple

__version__ = "0.1.0"

__all__ = [
    "Backoff",
    "Bolt",
    "Component",
    "Context",
    "FailTuple",
    "Message",
    "ProtocolError",
    "PyshellError",
    "ReliableSpout",
    "SourceSpout",
    "Spout",
    "StormWentAwayError",
    "Stream",
    "Tuple",
    "UsageError",
]
