"""An AsyncBolt with a cap of 100 and a 50 ms call, on default settings. Prints acked tuples a second."""

import asyncio
import time

from pyshell import AsyncBolt, SourceSpout, Topology

WARM_UP, MEASURED = 10_000, 20_000


class Numbers(SourceSpout):
    outputs = ["number"]
    acks = 0

    def source(self):
        # More than are measured, so that the cap is still full at the end.
        return ([number] for number in range(WARM_UP + MEASURED + 1000))

    def on_ack(self, message):
        self.acks += 1
        if self.acks == WARM_UP:
            self.began = time.monotonic()
        elif self.acks == WARM_UP + MEASURED:
            print("rate", MEASURED / (time.monotonic() - self.began))


class Call(AsyncBolt):
    concurrency = 100

    async def process(self, tup):
        await asyncio.sleep(0.05)


topology = Topology("slow-calls")
topology.bolt("call", Call(), inputs=topology.spout("numbers", Numbers()).shuffle())
