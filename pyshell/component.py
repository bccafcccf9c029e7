"""Where pystorm keeps these names."""

from pyshell import Component, Tuple
from pyshell.runtime.reporter import StormHandler

__all__ = ["Component", "StormHandler", "Tuple"]
