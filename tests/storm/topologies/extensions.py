"""Tuples that take four message timeouts, and metrics that go to Storm's own CSV reporter."""

import time

from journal import FOLDER, note

from pyshell import Bolt, SourceSpout, Topology

TIMEOUT = 4


class Jobs(SourceSpout):
    outputs = ["job"]

    def __init__(self, count):
        self.count = count

    def source(self):
        while not (FOLDER / "go").exists():
            time.sleep(0.1)
        yield from ([job] for job in range(self.count))

    def on_ack(self, message):
        if message.values == [self.count - 1]:
            note(self, "ack", attempts=message.attempts)

    def on_fail(self, message):
        note(self, "fail", age=message.age)


class Slow(Bolt):
    def initialize(self, conf, context):
        note(self, "ready")

    def process(self, tup):
        note(self, "process", job=tup["job"])
        for _ in range(4 * TIMEOUT if tup["job"] == 0 else 0):
            time.sleep(1)
            if self.component_name == "resets":
                self.reset_timeout(tup)


class Extends(Slow):
    extend_timeouts_for = 60


class Forgets(Slow):
    extend_timeouts_for = 3 * TIMEOUT
    auto_ack = False

    def process(self, tup):
        pass


class Measures(Slow):
    def process(self, tup):
        self.declare_counter("sum").inc(tup["job"])
        self.declare_gauge("ratio").set(0.25)
        self.declare_timer("lookup").record(0.002)


reporter = {
    "class": "org.apache.storm.metrics2.reporters.CsvStormReporter",
    "csv.log.dir": str(FOLDER / "csv"),
    "report.period": 1,
    "report.period.units": "SECONDS",
}
topology = Topology(
    "extensions", {"topology.message.timeout.secs": TIMEOUT, "topology.metrics.reporters": [reporter]}
)
for name, bolt, count in [
    ("resets", Slow(), 1),
    ("plain", Slow(), 1),
    ("extends", Extends(), 3),
    ("forgets", Forgets(), 1),
    ("measures", Measures(), 1000),
]:
    topology.bolt(name, bolt, inputs=topology.spout(f"for-{name}", Jobs(count)).shuffle())
