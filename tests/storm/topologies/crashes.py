"""Bolts that die in several ways on both wires, tuples that crash them, and a spout that the test kills."""

import ctypes
import json
import os
import signal
import sys
import time

from journal import FOLDER, note

from pyshell import AsyncBolt, BatchingBolt, Bolt, JavaComponent, SourceSpout, Spout, Topology

DEATHS = {
    2000: ("SIGKILL", lambda: os.kill(os.getpid(), signal.SIGKILL)),
    4500: ("segfault", lambda: ctypes.string_at(0)),
    7000: ("hang", lambda: time.sleep(600)),
    8500: ("hang with the GIL", lambda: ctypes.PyDLL(None).sleep(600)),
}


POISON = (100, 101, 1500)


class Numbers(SourceSpout):
    outputs = ["number", "label"]

    def __init__(self, total, max_fails=0):
        self.total, self.max_fails = total, max_fails
        self.acked, self.given_up, self.noted = [], [], False

    def source(self):
        yield from ([number, {"name": f"no. {number}"}] for number in range(self.total))

    def on_ack(self, message):
        self.acked.append(message.values[0])

    def on_give_up(self, message):
        self.given_up.append(message.values[0])

    def next_tuple(self):
        if self.finished and not self.noted:
            self.noted = True
            note(self, "finished", acked=self.acked, given_up=self.given_up)


def swallow(*inputs):
    if any(tup["number"] in POISON for tup in inputs):
        ctypes.string_at(0)


class Plain(Bolt):
    outputs = ["number"]

    def process(self, tup):
        swallow(tup)
        self.emit([tup["number"]])


class Batches(BatchingBolt):
    batch_size = 50

    def process_batch(self, key, tups):
        swallow(*tups)


class Concurrent(AsyncBolt):
    async def process(self, tup):
        swallow(tup)


class Mortal(Bolt):
    def initialize(self, conf, context):
        note(self, "ready")

    def process(self, tup):
        if tup["number"] in DEATHS:
            name, die = DEATHS[tup["number"]]
            if not (FOLDER / f"{self.component_name} {name}").exists():
                (FOLDER / f"{self.component_name} {name}").touch()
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


topology = Topology("crashes", {"topology.subprocess.timeout.secs": 12})


def add(name, bolt, total, max_fails=0, **config):
    numbers = topology.spout(f"{name} numbers", Numbers(total, max_fails))
    return topology.bolt(name, bolt, inputs=numbers.shuffle(), config=config)


for wire in ("packed", "json"):
    add(f"mortal {wire}", Mortal(), 10_000, **{"pyshell.wire": wire, "pyshell.stall.limit.secs": 5})
    add(f"plain {wire}", Plain(), 2000, max_fails=1, **{"pyshell.wire": wire, "pyshell.max.restarts": 1})
add("batches", Batches(), 2000, **{"pyshell.max.restarts": 1})
add("concurrent", Concurrent(), 2000, **{"pyshell.max.restarts": 1})
spec = json.dumps({"command": ["python3", "foreign.py", str(FOLDER)]})
add("foreign", JavaComponent("pyshell.hosts.BoltHost", spec), 3, None, **{"pyshell.stall.limit.secs": 1})
topology.bolt("grouped", Mortal(), inputs=add("innocent", Plain(), 3).custom("Throws"))
topology.bolt("late", Late(), inputs=topology.spout("phoenix", Phoenix()).shuffle())
