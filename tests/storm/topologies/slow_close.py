import time

from pyshell import SourceSpout, Topology


class SlowToClose(SourceSpout):
    def source(self):
        return []

    def close(self):
        time.sleep(5.5)
        print("closed")


topology = Topology("slow-close", {"supervisor.worker.shutdown.sleep.secs": 15})
topology.spout("slow", SlowToClose())
