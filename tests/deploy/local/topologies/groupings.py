"""Untracked tuples, with no ackers, through every grouping and on to a slow bolt."""

import json
import sys
import time

from pyshell import Bolt, ShellComponent, SourceSpout, Stream, Topology

COUNT = 60


class Numbers(SourceSpout):
    outputs = ["number", "group", Stream(["number"], "chosen", direct=True)]

    def source(self):
        tasks = sorted(
            int(task) for task, name in self.context["task->component"].items() if name == "direct"
        )
        for number in range(COUNT):
            self.emit([number, {"nested": [number % 3, 0.1234567890123456789]}])
            self.emit([number], stream="chosen", direct_task=tasks[number < 10])
        return ()


class Note(Bolt):
    outputs = ["number"]

    def __init__(self, delay=0):
        self.delay, self.seen = delay, []

    def process(self, tup):
        time.sleep(self.delay)
        self.seen.append(tup["number"])
        self.emit([tup["number"]], anchors=[])

    def process_tick(self, tup):
        self.emit([-1])

    def close(self):
        print(json.dumps([self.component_name, self.task_id, self.seen]))


class Countdown(Note):
    def process(self, tup):
        self.seen.append(tup["number"])
        if tup["number"]:
            self.emit([tup["number"] - 1])


class Unusual(Bolt):
    def initialize(self, conf, context):
        print(json.dumps(["settings", 0, [conf["my.own"], conf["my.flag"], conf["my.text"], sys.argv[1:]]]))
        self.log("[bold]as typed[/bold] \x1b[2J")

    def process(self, tup):
        if tup["number"] == 7:
            with open("written.txt", "w") as file:
                file.write("by a relative path")
            raise ValueError("seven is handled")


topology = Topology("groupings", {"topology.acker.executors": 0, "topology.workers": 2, "my.flag": 1})
numbers = topology.spout("numbers", Numbers())
inputs = {
    "shuffle": numbers.shuffle(),
    "fields": numbers.fields("group"),
    "all": numbers.all(),
    "global": numbers.global_(),
    "direct": numbers.direct(stream="chosen"),
    "local": numbers.local_or_shuffle(),
    "none": numbers.none(),
}
for name, grouping in inputs.items():
    topology.bolt(name, Note(), inputs=grouping, parallelism=2)
ticking = topology.bolt("ticking", Note(), inputs=numbers.shuffle(), tick=1)
topology.bolt("slow", Note(delay=0.04), inputs=ticking.shuffle())
loop = topology.bolt("loop", Countdown(), inputs=numbers.shuffle())
loop.subscribe(loop.shuffle())
for script in ("bare", "on_storm_py"):
    topology.bolt(script, ShellComponent(sys.executable, f"{script}.py"), inputs=numbers.shuffle())
topology.bolt("unusual", Unusual(), inputs=numbers.shuffle(), config={"my.own": "component"})
