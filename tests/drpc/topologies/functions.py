"""A function for each kind of bolt. The first of ARGS is a folder, in which `hold` notes its process."""

import asyncio
import json
import os
import sys
from pathlib import Path

from pyshell import AsyncBolt, BatchingBolt, Bolt, Topology


class Echo(Bolt):
    def process(self, tup):
        if tup["args"] == "raise":
            raise ValueError("asked to")
        if tup["args"] != "forget":
            self.reply(tup, 7 if tup["args"] == "number" else tup["args"])


class Parse(Bolt):
    outputs = ["record", "return-info"]

    def process(self, tup):
        if tup["args"]:
            self.emit([json.loads(tup["args"]), tup["return-info"]])
        else:
            self.reply(tup, "early")


class Total(BatchingBolt):
    batch_size = 16
    secs_between_batches = 0.005

    def process_batch(self, key, tups):
        for tup in tups:
            self.reply(tup, json.dumps({"id": tup["record"]["id"], "total": sum(tup["record"]["items"])}))


class Nap(AsyncBolt):
    async def process(self, tup):
        await asyncio.sleep(float(tup["args"]))
        self.reply(tup, tup["args"])


class Hold(Bolt):
    auto_ack = False

    def process(self, tup):
        seen_before = list(Path(sys.argv[1]).glob(f"{tup['args']}-*"))
        if tup["args"] == "release" or seen_before:
            self.reply(tup, f"released {tup['args']}")
            self.ack(tup)
        else:
            Path(sys.argv[1], f"{tup['args']}-{os.getpid()}").touch()


topology = Topology("functions", config={"pyshell.max.restarts": 3})
topology.bolt("echo", Echo(), topology.function("echo").shuffle())
parse = topology.bolt("parse", Parse(), topology.function("total").shuffle())
topology.bolt("total", Total(), parse.shuffle())
topology.bolt("nap", Nap(), topology.function("nap").shuffle())
topology.bolt("hold", Hold(), topology.function("hold").shuffle())
