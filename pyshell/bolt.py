"""Where pystorm keeps these names."""

from pyshell import BatchingBolt, Bolt, TicklessBatchingBolt, Tuple

__all__ = ["BatchingBolt", "Bolt", "TicklessBatchingBolt", "Tuple"]
