"""The graph as plain data, and its checks. Workers import this, so it keeps to the standard library."""

from pyshell.topology.foreign import JavaComponent, JavaLong, ShellComponent
from pyshell.topology.graph import Input, Node, Topology
from pyshell.topology.loader import load_topology

__all__ = ["Input", "JavaComponent", "JavaLong", "Node", "ShellComponent", "Topology", "load_topology"]
