"""Every mistake that a handler can make, on a first attempt; and a few messages that never succeed."""

import os
import random

from counted import Counted
from journal import note

from pyshell import Bolt, FailTuple, Topology


class Numbers(Counted):
    max_fails = 3
    dead_letter_stream = "dead"


class Faulty(Bolt):
    outputs = ["number", "extra"]
    auto_ack = False

    def initialize(self, conf, context):
        self.seen = set()
        note(self, "ready")

    def process(self, tup):
        number = tup["number"]
        first = number not in self.seen
        self.seen.add(number)
        fault = random.Random(number).randrange(200) if first else None
        if number % 1000 == 999:
            raise ValueError("never works")
        if first and number % 1000 == 500:
            return  # Times out.
        if fault == 0:
            raise KeyError("injected")
        if fault == 1:
            raise FailTuple
        if fault == 2:
            self.fail(tup)
        if fault == 3:
            print("end")
            os.write(1, b"{not json\nend\n")
        if fault == 4:
            self.emit([number, random.choice([float("nan"), 2**70, b"raw", "\ud800", {1: 2}])])
        if fault == 5:
            self.emit([number])
        if fault == 6:
            self.emit([number, 0], stream="undeclared")
        if fault == 7:
            self.emit([number, 0], direct_task=1)
        if fault == 8:
            self.report_metric("unregistered", 1)
        self.emit([number, {"nested": [random.random()]}])
        self.ack(tup)
        self.ack(tup)


class Sink(Bolt):
    def initialize(self, conf, context):
        self.seen = {"default": set(), "dead": set()}
        note(self, "ready")

    def process(self, tup):
        self.seen[tup.stream].add(tup["number"])

    def close(self):
        note(self, "closed", **{stream: sorted(numbers) for stream, numbers in self.seen.items()})


topology = Topology("faults", {"topology.message.timeout.secs": 10})
numbers = topology.spout("numbers", Numbers(100_000))
faulty = topology.bolt("faulty", Faulty(), inputs=numbers.fields("number"), parallelism=2)
topology.bolt("sink", Sink(), inputs=[faulty.shuffle(), numbers.shuffle(stream="dead")])
