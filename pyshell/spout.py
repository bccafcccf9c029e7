"""Where pystorm keeps these names."""

from pyshell import ReliableSpout, Spout

__all__ = ["ReliableSpout", "Spout"]
