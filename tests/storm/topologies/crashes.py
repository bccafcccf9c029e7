"""A bolt that dies in three ways, and a spout that the test kills."""

import ctypes
import os
import signal
import sys
import time

from counted import Counted
from journal import FOLDER, note

from pyshell import Bolt, Spout, Topology

DEATHS = {
    20_000: ("SIGKILL", lambda: os.kill(os.getpid(), signal.SIGKILL)),
    45_000: ("segfault", lambda: ctypes.string_at(0)),
    70_000: ("hang", lambda: time.sleep(600)),
    85_000: ("hang with the GIL", lambda: ctypes.PyDLL(None).sleep(600)),
}


class Numbers(Counted):
    def on_fail(self, message):
        super().on_fail(message)
        if message.values[0] in DEATHS:
            note(self, "failed", number=message.values[0])


class Mortal(Bolt):
    def initialize(self, conf, context):
        note(self, "ready")

    def process(self, tup):
        if tup["number"] in DEATHS:
            name, die = DEATHS[tup["number"]]
            if not (FOLDER / name).exists():
                (FOLDER / name).touch()
                print(f"last words before {name}", file=sys.stderr)
                note(self, name)
                die()


class Phoenix(Spout):
    outputs = ["number"]

    def activate(self):
        note(self, "active")
        for number in range(10):
            self.emit([number], tup_id=number)

    def next_tuple(self):
        pass

    def ack(self, tup_id):
        note(self, "ack", id=tup_id)


class Late(Bolt):
    """Once the spout's successor has emitted too, acks all of the first one's messages and one new one."""

    auto_ack = False
    held = ()

    def process(self, tup):
        self.held = [*self.held, tup]
        note(self, "held")
        if len(self.held) == 20:
            for each in [*self.held[:10], tup]:
                self.ack(each)


config = {"pyshell.stall.limit.secs": 3}
topology = Topology("crashes", {"topology.subprocess.timeout.secs": 8})
topology.bolt("mortal", Mortal(), inputs=topology.spout("numbers", Numbers(100_000)).shuffle(), config=config)
topology.bolt("late", Late(), inputs=topology.spout("phoenix", Phoenix()).shuffle())
