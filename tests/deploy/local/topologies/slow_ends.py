"""Is slow to start, slow to close, and says far more than a pipe holds."""

import atexit
import sys
import time
from pathlib import Path

from pyshell import Bolt, SourceSpout, Topology

folder = Path(sys.argv[1])


class Lines(SourceSpout):
    outputs = ["n"]

    def source(self):
        yield from ([n] for n in range(300))
        while True:
            time.sleep(1)


class Talker(Bolt):
    def initialize(self, conf, context):
        time.sleep(4)

    def process(self, tup):
        print(f"line {tup['n']} {'.' * 2000}")
        if tup["n"] == 7:
            float("x y " * 1_000_000)

    def close(self):
        print("\n".join(f"tail {n}" for n in range(200_000)))
        atexit.register(print, "at exit", "x" * 100_000)


class Closer(Bolt):
    def close(self):
        time.sleep(2)
        (folder / f"closed-{self.task_id}").touch()


topology = Topology("slow-ends")
Lines.max_fails = 0
lines = topology.spout("lines", Lines())
topology.bolt("talker", Talker(), lines.shuffle())
topology.bolt("apart", Closer(), lines.shuffle(), parallelism=6)
topology.bolt("together", Closer(), lines.shuffle(), config={"topology.tasks": 6})
