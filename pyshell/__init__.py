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
from pyshell.components.stamps import Position
from pyshell.drpc.client import DRPCClient
from pyshell.errors import (
    DRPCError,
    FailTuple,
    ProtocolError,
    PyshellError,
    StoreError,
    StormWentAwayError,
    UsageError,
)
from pyshell.protocol.handshake import Context
from pyshell.protocol.registry import register
from pyshell.protocol.tuples import Tuple
from pyshell.runtime.pipes import take_over_if_greeted as _take_over_if_greeted
from pyshell.runtime.reporter import StormHandler
from pyshell.state import StatefulBolt, read_state
from pyshell.state.aggregating import AggregatingBolt
from pyshell.state.join import JoinBolt
from pyshell.topology import JavaComponent, JavaLong, ShellComponent, Topology

__version__ = "0.1.0"
VERSION = tuple(map(int, __version__.split(".")[:3]))

_take_over_if_greeted()

__all__ = [
    "VERSION",
    "AggregatingBolt",
    "AsyncBolt",
    "Backoff",
    "BatchingBolt",
    "Bolt",
    "Component",
    "Context",
    "DRPCClient",
    "DRPCError",
    "FailTuple",
    "JavaComponent",
    "JavaLong",
    "JoinBolt",
    "Message",
    "Position",
    "ProtocolError",
    "PyshellError",
    "ReliableSpout",
    "ShellComponent",
    "SourceSpout",
    "Spout",
    "StatefulBolt",
    "StoreError",
    "StormHandler",
    "StormWentAwayError",
    "Stream",
    "TicklessBatchingBolt",
    "Topology",
    "Tuple",
    "UsageError",
    "Window",
    "WindowedBolt",
    "read_state",
    "register",
]
