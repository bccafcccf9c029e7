"""Python to Java to Python, through a custom grouping, beside another shell program. ARGS: a folder."""

import json
import sys
from pathlib import Path

from pyshell import Bolt, SourceSpout, Stream, Topology
from pyshell.topology import JavaComponent, JavaLong, ShellComponent

folder = Path(sys.argv[1])


def note(name, value):
    with open(folder / name, "a") as file:
        print(json.dumps(value), file=file)


class Values(SourceSpout):
    outputs = ["task", "integer", "real", "list", "dict"]

    def source(self):
        for task in (0, 1, 1):
            yield [task, 7, 0.12345678901234568, [1, [2.5]], {"key": {"inner": 1}}]


class Record(Bolt):
    def initialize(self, conf, context):
        self.setting = conf.get("test.setting")

    def process(self, tup):
        note(tup.component, list(tup.values))

    def process_tick(self, tup):
        note("ticks", self.setting)


topology = Topology("mixed")
values = topology.spout("values", Values())
describe = topology.bolt(
    "describe",
    JavaComponent(
        "mixed.Describe",
        "1e3 ${x} é",
        2,
        JavaLong(3),
        0.5,
        True,
        outputs=[Stream(["arguments", "index", "task", "classes"], name="described")],
    ),
    inputs=values.custom("mixed.ByField", 0),
    parallelism=2,
)
shell = topology.bolt("shell", ShellComponent("python3", "double.py", outputs=["twice"]), values.global_())
topology.bolt(
    "record",
    Record(),
    inputs=[describe.fields("task", stream="described"), shell.local_or_shuffle()],
    tick=1,
    config={"test.setting": "mine"},
)
