"""Sums records from Kafka by key and tumbling window of event time."""

import json

from marks import PLAN, mark

from pyshell import AggregatingBolt, Bolt, Topology
from pyshell.sources import KafkaSpout

MARKS = set(PLAN["marks"])


class Readings(KafkaSpout):
    outputs = ["key", "amount", "number", "time"]
    time_field = "time"

    def decode(self, record):
        reading = json.loads(record.value)
        return [reading[field] for field in self.outputs]


class Windows(AggregatingBolt):
    outputs = ["key", "start", "sum"]
    window_seconds = PLAN["seconds"]

    def initial_state(self):
        return 0

    def add(self, state, tup):
        if tup["number"] in MARKS:
            mark(tup["number"], None)
        return state + tup["amount"]

    def on_window(self, start, end, state):
        self.emit([self.key, start, state])


class Check(Bolt):
    total = 0

    def process(self, tup):
        self.total += tup["sum"]
        if self.total == PLAN["total"]:
            mark("closed", self.total)


topology = Topology("windows", {"topology.testing.always.try.serialize": False})
readings = topology.spout("readings", Readings(PLAN["servers"], PLAN["topic"], PLAN["group"]))
topology.bolt("check", Check(), topology.bolt("windows", Windows(), readings.fields("key")).shuffle())
