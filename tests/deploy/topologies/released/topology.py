"""Emits without end. Each process writes what it sees to a file in the folder that ARGS name."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from pyshell import Bolt, Spout, Topology

folder = Path(sys.argv[1])


class Numbers(Spout):
    outputs = ["number"]

    def initialize(self, conf, context):
        self.acked = folder / f"acked-{conf['storm.id']}"

    def next_tuple(self):
        time.sleep(0.1)
        self.emit([1], tup_id=time.monotonic_ns())

    def ack(self, tup_id):
        self.acked.write_text(json.dumps(self.storm_conf.get("test.version")))


class Check(Bolt):
    def initialize(self, conf, context):
        if context.task_index == 1:  # One task of its executor, so that the other cannot answer for both.
            time.sleep(conf.get("test.seconds", 0))
            if conf.get("test.broken"):
                raise ConnectionError(self.secrets.fill("no way to db://app:{secret:PASSWORD}@db"))
        seen = {
            "secrets": dict(self.secrets),
            "file": Path("数据/词.txt").read_text(encoding="utf-8"),
            "program": subprocess.getoutput("./tool"),
            "pid": os.getpid(),
            "kryo": list(conf["topology.kryo.register"]),
        }
        self.log(f"secrets {self.secrets}, config {conf}, environment {os.environ}")
        print("printed by mistake:", *self.secrets.values())
        self.log(f"logged by mistake: {dict(self.secrets)}")
        (folder / f"seen-{conf['storm.id']}-{self.task_id}").write_text(json.dumps(seen))

    def process(self, tup):
        pass


topology = Topology("released")
numbers = topology.spout("numbers", Numbers())
topology.bolt("check", Check(), inputs=numbers.shuffle(), config={"topology.tasks": 2})
