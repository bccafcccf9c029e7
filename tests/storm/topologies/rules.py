"""Many small scenarios side by side, so that one start of Storm serves them all."""

import hashlib
import json
import logging
import subprocess
import threading
import time

from journal import FOLDER, note
from samples import PYTHONS_OWN, VALUES

from pyshell import Bolt, Spout, Stream, Topology, UsageError

CASES = ["whole tree", "one fail", "unanchored", "unsettled", "left anchor", "right anchor"]
GROUPINGS = ["shuffle", "fields", "all", "global_", "local_or_shuffle", "none"]
HEARTBEAT_TIMEOUT = 8


class Scripted(Spout):
    """Plays its part once the test has seen every component start."""

    played = False

    def initialize(self, conf, context):
        note(self, "ready")

    def next_tuple(self):
        if not self.played and (FOLDER / "go").exists():
            self.played = True
            self.play()

    def ack(self, tup_id):
        note(self, "ack", id=tup_id)

    def fail(self, tup_id):
        note(self, "fail", id=tup_id)


class Cases(Scripted):
    outputs = ["case"]

    def play(self):
        note(self, "emitting")
        for case in CASES:
            self.emit([case], tup_id=(case, self.task_id))
        self.emit(["no id"])


class Full(Scripted):
    """Stays at max spout pending, where Storm skips `nextTuple`."""

    outputs = ["case"]

    def play(self):
        for case in ("unsettled", "unsettled", "one fail", "plain"):
            self.emit([case], tup_id=case)

    def fail(self, tup_id):
        note(self, "fail", id=tup_id, tasks=self.emit(["from fail"], need_task_ids=True))


class Paused(Scripted):
    outputs = ["case"]

    def play(self):
        time.sleep(1.5 * HEARTBEAT_TIMEOUT)
        note(self, "slept")

    def deactivate(self):
        self.emit(["plain"], tup_id="while deactivated")

    def ack(self, tup_id):
        note(self, "ack", id=tup_id, tasks=self.emit(["from ack"], need_task_ids=True))


class Branch(Bolt):
    outputs = ["order"]
    auto_ack = False

    def initialize(self, conf, context):
        self.left = {}
        note(self, "ready")

    def process(self, tup):
        case = tup["case"]
        note(self, "input", case=case)
        if case == "whole tree":
            self.emit(["ack"])
            self.emit([f"ack late {tup.task}"])
        elif case == "one fail":
            self.emit(["ignore"])
            self.emit(["fail"])
        elif case == "unanchored":
            self.emit(["fail"], anchors=[])
        elif case == "left anchor":
            self.left[tup.task] = tup
        elif case == "right anchor":
            self.emit(["fail"], anchors=[self.left[tup.task], tup])
            self.ack(self.left[tup.task])
        if case not in ("unsettled", "left anchor"):
            self.ack(tup)
            self.ack(tup)


class Leaf(Bolt):
    auto_ack = False

    def initialize(self, conf, context):
        note(self, "ready")

    def process(self, tup):
        order = tup["order"]
        if order.startswith("ack late"):
            threading.Timer(2, lambda: (note(self, order), self.ack(tup))).start()
        elif order != "ignore":
            getattr(self, order)(tup)


class Samples(Scripted):
    outputs = [
        *(Stream(["x"], name) for name in ["values", "own", *GROUPINGS]),
        Stream(["x"], "direct", direct=True),
    ]

    def play(self):
        for value in VALUES:
            self.emit([value], stream="values")
        try:
            self.emit([PYTHONS_OWN], stream="own")
        except UsageError as error:
            note(self, "refused", text=str(error))
        for name in GROUPINGS:
            for number in range(20):
                self.emit([number % 5], stream=name)
        for task in self.context.tasks("sink"):
            self.emit([task], stream="direct", direct_task=task)


class Noisy(Bolt):
    outputs = [Stream(["x"], "values"), Stream(["x"], "direct", direct=True)]

    def initialize(self, conf, context):
        time.sleep(1.5 * HEARTBEAT_TIMEOUT)
        self.slept = False
        note(self, "ready")

    def process(self, tup):
        tasks = self.emit(tup.values, stream="values", need_task_ids=True)
        if not self.slept:
            self.slept = True
            print("printed by a bolt")
            subprocess.run(["echo", "echoed by a child"])
            subprocess.run("yes flood of stderr | head -n 20000 >&2", shell=True)
            logging.getLogger("app").warning("logged by a bolt")
            for task in tasks:
                self.emit([task], stream="direct", direct_task=task)
            time.sleep(1.5 * HEARTBEAT_TIMEOUT)

    def process_tick(self, tup):
        note(self, "tick", values=tup.values)


class Sink(Bolt):
    def initialize(self, conf, context):
        note(self, "ready")

    def process(self, tup):
        value = tup["x"]
        if tup.stream == "values":
            value = hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
        note(self, tup.stream, source=tup.component, value=repr(value) if tup.stream == "own" else value)

    def close(self):
        note(self, "closed")


topology = Topology(
    "rules", {"topology.message.timeout.secs": 12, "topology.subprocess.timeout.secs": HEARTBEAT_TIMEOUT}
)
spouts = [
    topology.spout("cases", Cases(), parallelism=2),
    topology.spout("full", Full(), config={"topology.max.spout.pending": 1}),
    topology.spout("paused", Paused()),
]
branch = topology.bolt("branch", Branch(), inputs=[spout.shuffle() for spout in spouts])
topology.bolt("leaf", Leaf(), inputs=branch.shuffle())

samples = topology.spout("samples", Samples())
noisy = topology.bolt(
    "noisy", Noisy(), inputs=samples.shuffle(stream="values"), config={"topology.tick.tuple.freq.secs": 1}
)
inputs = [getattr(samples, name)(*["x"] * (name == "fields"), stream=name) for name in GROUPINGS]
inputs += [noisy.all(stream="values"), noisy.direct(stream="direct"), samples.direct(stream="direct")]
inputs += [samples.all(stream="own")]
topology.bolt("sink", Sink(), inputs=inputs, parallelism=2)
