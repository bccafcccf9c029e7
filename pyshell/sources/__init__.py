"""Spouts that read from a broker. Each imports its client only when it starts."""

from pyshell.sources.kafka import KafkaRecord, KafkaSpout
from pyshell.sources.rabbit import RabbitDelivery, RabbitSpout

__all__ = ["KafkaRecord", "KafkaSpout", "RabbitDelivery", "RabbitSpout"]
