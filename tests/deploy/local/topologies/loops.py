"""Each message grows into a binary tree, by going round two bolts. ARGS: how many, and how deep."""

import sys

from pyshell import Bolt, SourceSpout, Stream, Topology

messages, depth = map(int, sys.argv[1:])


class Roots(SourceSpout):
    outputs = ["depth"]

    def source(self):
        yield from [[depth]] * messages

    def on_ack(self, message):
        print("acked")


class Branch(Bolt):
    outputs = ["depth"]
    leaves = 0

    def process(self, tup):
        if tup["depth"]:
            self.emit([tup["depth"] - 1])
            self.emit([tup["depth"] - 1])
        else:
            self.leaves += 1

    def close(self):
        print(self.leaves, "leaves")


class Back(Bolt):
    outputs = ["depth", Stream(["depth"], "again")]

    def process(self, tup):
        self.emit(tup.values, stream="again" if tup.stream == "default" and tup["depth"] == 3 else None)


topology = Topology("loops")
branch = topology.bolt("branch", Branch(), topology.spout("roots", Roots()).shuffle())
back = topology.bolt("back", Back(), branch.shuffle())
back.subscribe(back.shuffle(stream="again"))
branch.subscribe(back.shuffle())
