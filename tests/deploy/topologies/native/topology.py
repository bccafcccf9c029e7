"""Hashes texts with a native wheel, and sends nested values to a task in each worker. ARGS: a folder."""

import json
import os
import sys
from pathlib import Path

from pyshell import Bolt, SourceSpout, Topology

folder = Path(sys.argv[1])


class Values(SourceSpout):
    outputs = ["text", "value"]

    def source(self):
        yield from json.loads((folder / "input.json").read_text())


class Hash(Bolt):
    outputs = ["digest", "value"]

    def process(self, tup):
        import xxhash

        self.emit([xxhash.xxh64_hexdigest(tup["text"].encode()), tup["value"]])


class Record(Bolt):
    def process(self, tup):
        seen = {"values": list(tup.values), "python": sys.version_info[1], "worker": os.getppid()}
        with open(folder / f"{self.task_id}.jsonl", "a") as file:
            print(json.dumps(seen), file=file)


topology = Topology("native")
values = topology.spout("values", Values())
hashed = topology.bolt("hash", Hash(), inputs=values.shuffle())
topology.bolt("record", Record(), inputs=hashed.all(), parallelism=2)
