"""Python spouts and bolts on Apache Storm."""

__version__ = "0.1.0"
