"""Bolts that write to a broker. Each imports its client only when it starts."""

from pyshell.sinks.kafka import KafkaBolt, KafkaMessage

__all__ = ["KafkaBolt", "KafkaMessage"]
