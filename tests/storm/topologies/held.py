"""Async calls that fail once, before a window and a batch that each need more than a spout starts with."""

import asyncio

from pyshell import AsyncBolt, BatchingBolt, FailTuple, SourceSpout, Topology, WindowedBolt


class Numbers(SourceSpout):
    outputs = ["number"]

    def source(self):
        return ([number] for number in range(2000))


class Flaky(AsyncBolt):
    outputs = ["number"]
    failed = set()

    async def process(self, tup):
        number = tup["number"]
        await asyncio.sleep(number % 7 / 1000)
        if number % 10 == 0 and number not in self.failed:
            self.failed.add(number)
            raise FailTuple
        self.emit([number])


class Windows(WindowedBolt):
    window_count = 500

    def process_window(self, window):
        print("window", len(window), sum(tup["number"] for tup in window))


class Batches(BatchingBolt):
    batch_size = 250
    secs_between_batches = 20

    def process_batch(self, key, tups):
        print("batch", len(tups), sum(tup["number"] for tup in tups))


topology = Topology("held")
flaky = topology.bolt("flaky", Flaky(), inputs=topology.spout("numbers", Numbers()).shuffle())
topology.bolt("windows", Windows(), inputs=flaky.shuffle())
topology.bolt("batches", Batches(), inputs=flaky.shuffle())
