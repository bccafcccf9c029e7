from journal import note

from pyshell import Bolt, FailTuple, ReliableSpout, Topology


class Numbers(ReliableSpout):
    outputs = ["number"]
    played = False
    acks = 0

    def next_tuple(self):
        if not self.played:
            self.played = True
            self.emit([0], need_task_ids=True)
            for number in range(1, 5000):
                self.emit([number])

    def on_ack(self, message):
        self.acks += 1
        if self.acks == 5000:
            note(self, "done", cached=len(self.unacked_tuples))


class Refuse(Bolt):
    seen = 0

    def process(self, tup):
        self.seen += 1
        if tup["number"] == 4999:
            note(self, "done", seen=self.seen)
        raise FailTuple


topology = Topology("no-ackers", {"topology.acker.executors": 0})
topology.bolt("refuse", Refuse(), inputs=topology.spout("numbers", Numbers()).shuffle())
