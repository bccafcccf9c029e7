"""Where pystorm keeps these names."""

from pyshell import StormWentAwayError

__all__ = ["StormWentAwayError"]
