"""A steady flow that lasts until the test has done its killing."""

import time

from counted import Counted
from journal import FOLDER, note

from pyshell import Bolt, Topology


class Numbers(Counted):
    def before(self, number):
        if not (FOLDER / "hurry").exists():
            time.sleep(0.02)


class Victim(Bolt):
    working = False

    def process(self, tup):
        if not self.working:
            self.working = True
            note(self, "working")
        time.sleep(0.0001)


topology = Topology("victims", {"topology.message.timeout.secs": 5})
numbers = topology.spout("numbers", Numbers(20_000))
topology.bolt("victim", Victim(), inputs=numbers.fields("number"), parallelism=2)
