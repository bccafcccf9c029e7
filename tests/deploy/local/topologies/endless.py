"""Never finishes. The first of ARGS chooses what goes wrong."""

import subprocess
import sys
import time

from pyshell import Bolt, JavaComponent, SourceSpout, Topology

fault = sys.argv[1]


class Beats(SourceSpout):
    outputs = ["beat"]

    def source(self):
        while True:
            yield [1]
            time.sleep(0.1)


class Listener(Bolt):
    exit_on_exception = True
    child = None

    def process(self, tup):
        if fault == "crash":
            raise KeyError("the last straw")
        if not self.child:
            self.child = subprocess.Popen(["sleep", "600"])
            print("running")

    def close(self):
        print("closed")


topology = Topology("endless")
beats = topology.spout("beats", Beats())
topology.bolt("listener", Listener(), inputs=beats.shuffle())
if fault == "no-class":
    topology.bolt("java", JavaComponent("no.such.Bolt"), inputs=beats.shuffle())
if fault == "unregistered":
    java = topology.bolt("java", JavaComponent("faulty.EmitsUnregistered", outputs=["x"]), beats.shuffle())
    topology.bolt("after", Listener(), inputs=java.shuffle())
