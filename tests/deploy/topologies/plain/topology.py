"""Emits 20 numbers, and once the file `more` exists a 21st, on which the bolt raises. ARGS: a folder."""

import sys
import time
from pathlib import Path

from pyshell import Bolt, Spout, Topology

folder = Path(sys.argv[1])


class Numbers(Spout):
    outputs = ["number"]

    def initialize(self, conf, context):
        self.number = 0
        (folder / "greeting").write_text(repr(conf.get("test.greeting")))

    def activate(self):
        (folder / "state").write_text("active")

    def deactivate(self):
        (folder / "state").write_text("inactive")

    def next_tuple(self):
        time.sleep(0.02)
        if self.number < 20 or ((folder / "more").exists() and self.number < 21):
            self.number += 1
            self.emit([self.number], tup_id=self.number)


class Check(Bolt):
    def initialize(self, conf, context):
        if conf.get("test.broken"):
            import module_that_workers_lack  # noqa: F401

    def process(self, tup):
        if tup["number"] == 21:
            raise ValueError("[bold]21[/bold] is \x1b[31mtoo many")


topology = Topology("plain")
numbers = topology.spout("numbers", Numbers())
topology.bolt("check", Check(), inputs=numbers.shuffle(), config={"topology.tasks": 2})
