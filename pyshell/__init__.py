"""Python spouts and bolts on Apache Storm."""

from pyshell.components import Backoff, Bolt, Component, Message, ReliableSpout, SourceSpout, Spout, Stream
from pyshell.errors import FailTuple, ProtocolError, PyshellError, StormWentAwayError, UsageError
from pyshell.protocol.handshake import Context
from pyshell.protocol.tuples import Tuple
from pyshell.runtime.pipes import take_over_if_greeted as _take_over_if_greeted

__version__ = "0.1.0"

_take_over_if_greeted()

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
