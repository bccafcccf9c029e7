"""Python spouts and bolts on Apache Storm."""

from pyshell.components import (
    AsyncBolt,
    Backoff,
    BatchingBolt,
    Bolt,
    Component,
    Message,
    ReliableSpout,
    SourceSpout,
    Spout,
    Stream,
    TicklessBatchingBolt,
    Window,
    WindowedBolt,
)
from pyshell.errors import FailTuple, ProtocolError, PyshellError, StormWentAwayError, UsageError
from pyshell.protocol.handshake import Context
from pyshell.protocol.tuples import Tuple
from pyshell.runtime.pipes import take_over_if_greeted as _take_over_if_greeted

__version__ = "0.1.0"

_take_over_if_greeted()

__all__ = [
    "AsyncBolt",
    "Backoff",
    "BatchingBolt",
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
    "TicklessBatchingBolt",
    "Tuple",
    "UsageError",
    "Window",
    "WindowedBolt",
]
