"""At 1,000 pending, this bolt's queue would be many timeouts long."""

import time

from counted import Counted

from pyshell import Bolt, Topology


class Slow(Bolt):
    def process(self, tup):
        time.sleep(0.02)


topology = Topology("slow", {"topology.message.timeout.secs": 6})
topology.bolt("slow", Slow(), inputs=topology.spout("numbers", Counted(1200)).shuffle())
