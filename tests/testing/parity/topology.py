"""Every scenario side by side, between one spout and one bolt that log what they see."""

import sys
import time
from collections import Counter
from pathlib import Path

from scenarios import CONFIG, SCENARIOS, TIMEOUT, say, verdict

from pyshell import Bolt, Spout, Stream, Topology

GO = Path(sys.argv[1])


class Feeder(Spout):
    outputs = [Stream(["value"], name) for name in SCENARIOS]
    started = None

    def next_tuple(self):
        if self.started is None and GO.exists():
            self.started = time.monotonic()
            for name, scenario in SCENARIOS.items():
                for position, value in enumerate(scenario.inputs):
                    self.emit([value], (name, position), name)

    def ack(self, tup_id):
        say(self, *tup_id, "ack")

    def fail(self, tup_id):
        say(self, *tup_id, "timeout" if time.monotonic() - self.started >= TIMEOUT else "fail")


class Judge(Bolt):
    auto_ack = False
    seen = Counter()

    def process(self, tup):
        say(self, tup.component, tup.stream, tup["value"])
        key = tup.component, repr(tup["value"])
        self.seen[key] += 1
        if action := verdict(tup["value"], self.seen[key]):
            getattr(self, action)(tup)


topology = Topology("parity", CONFIG)
feeder = topology.spout("feeder", Feeder())
judged = []
for name, scenario in SCENARIOS.items():
    component = scenario.make()
    if isinstance(component, Spout):
        component.may_start = GO.exists
        node = topology.spout(name, component)
    else:
        node = topology.bolt(name, component, feeder.shuffle(stream=name), config=scenario.config)
    judged += [
        (node.direct if each.direct else node.shuffle)(stream=each.name) for each in node.streams.values()
    ]
topology.bolt("judge", Judge(), judged)

for node in topology.nodes.values():
    # So that no message times out while processes are still starting.
    def initialize(conf, context, component=node.component):
        component.log("is ready")

    node.component.initialize = initialize
