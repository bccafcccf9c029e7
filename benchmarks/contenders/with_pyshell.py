"""pyshell's components."""

from collections import Counter

from load import LAST_WORD, Load, amount, changed, save

from pyshell import Bolt, ReliableSpout


class Sentences(ReliableSpout):
    outputs = ["sentence"]
    max_pending = 1_000_000  # Storm's max spout pending is the limit, as for the peers.

    def initialize(self, conf, context):
        self.load = Load()

    def next_tuple(self):
        for message_id, values in self.load.due():
            self.emit(values, tup_id=message_id)

    def ack(self, tup_id):
        self.load.on_ack(tup_id)


class Records(Sentences):
    outputs = ["key", "payload"]


class Pass(Bolt):
    outputs = ["word"]

    def process(self, tup):
        self.emit([tup.values[0]])


class Split(Bolt):
    outputs = ["word"]

    def process(self, tup):
        for word in tup.values[0].split(" "):
            self.emit([word])


class Count(Bolt):
    def initialize(self, conf, context):
        self.counts = Counter()

    def process(self, tup):
        word = tup.values[0]
        self.counts[word] += 1
        if word == LAST_WORD:
            save("counts.json", self.counts)


class Change(Bolt):
    outputs = ["key", "payload"]

    def process(self, tup):
        self.emit(changed(*tup.values))


class Sum(Count):
    def process(self, tup):
        key, payload = tup.values
        self.counts[key] += amount(payload)
        if key == LAST_WORD:
            save("counts.json", self.counts)
