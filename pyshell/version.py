"""Where pystorm keeps these names."""

from pyshell import VERSION, __version__

__all__ = ["VERSION", "__version__"]
