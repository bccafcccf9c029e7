#!/usr/bin/env python3
"""Storm's own storm.py, which has no retry cache and always waits for task ids."""

import sys
from collections import Counter

import storm
from load import LAST_WORD, Load, save


class Sentences(storm.Spout):
    def initialize(self, conf, context):
        self.load = Load()
        self.cache = {}

    def nextTuple(self):
        for message_id, values in self.load.due():
            self.cache[message_id] = values
            storm.emit(values, id=message_id)

    def ack(self, message_id):
        del self.cache[message_id]
        self.load.on_ack(message_id)

    def fail(self, message_id):
        storm.emit(self.cache[message_id], id=message_id)


class Pass(storm.BasicBolt):
    def process(self, tup):
        storm.emit([tup.values[0]])


class Split(storm.BasicBolt):
    def process(self, tup):
        for word in tup.values[0].split(" "):
            storm.emit([word])


class Count(storm.BasicBolt):
    def initialize(self, conf, context):
        self.counts = Counter()

    def process(self, tup):
        word = tup.values[0]
        self.counts[word] += 1
        if word == LAST_WORD:
            save("counts.json", self.counts)


{"spout": Sentences, "pass": Pass, "split": Split, "count": Count}[sys.argv[1]]().run()
