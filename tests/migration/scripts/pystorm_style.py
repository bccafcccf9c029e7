"""Written for pystorm. The files beside it start one class each."""

import json

from pystorm import BatchingBolt, Tuple
from pystorm.bolt import Bolt
from pystorm.spout import ReliableSpout

LINES = ["to be or", "boom", "naïve ☃", "reject this", "to be"]


def role(component):
    return component.rpartition("-")[2]


class Knows:
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.roles = {}

    def say(self, *what):
        self.log("says " + json.dumps(what), level="warning")

    def initialize(self, storm_conf, context):
        super().initialize(storm_conf=storm_conf, context=context)
        self.roles = {int(task): role(name) for task, name in self.context["task->component"].items()}
        self.logger.info("started as %s", self.pid)
        facts = [self.topology_name == storm_conf["topology.name"], self.debug, role(self.component_name)]
        self.say("initialize", self.storm_conf["greeting"], self.roles[self.task_id], *facts)


class Lines(Knows, ReliableSpout):
    max_fails = 1
    sent = 0

    def next_tuple(self):
        if self.sent < len(LINES) and not self.unacked_tuples:
            tasks = self.emit(tup=(LINES[self.sent], [0.5, None]), tup_id=self.sent, need_task_ids=True)
            self.say("sent to", [self.roles[task] for task in tasks])
            self.sent += 1

    def ack(self, tup_id):
        super().ack(tup_id=tup_id)
        if tup_id != 3:  # pystorm acks what it gives up on, and pyshell does not.
            self.say("ack", tup_id)

    def fail(self, tup_id):
        self.say("fail", tup_id, self.failed_tuples[tup_id], self.unacked_tuples[tup_id][:3])
        super().fail(tup_id)


class Split(Knows, Bolt):
    exit_on_exception = False
    calm = False

    def process(self, tup):
        values = tup.values
        self.say("got", isinstance(tup, Tuple), role(tup.component), self.is_tick(tup), values._asdict())
        if values.line == "boom" and not self.calm:
            self.calm = True
            raise ValueError(values.line)
        for word in values[0].split():
            self.emit([word])
        self.send_message(
            {"command": "emit", "stream": "lengths", "anchors": [tup.id], "tuple": [len(values.line)]}
        )
        self.say("sent to", [self.roles[task] for task in self.read_task_ids()])


class Count(Knows, BatchingBolt):
    auto_ack = False
    ticks_between_batches = 0

    def group_key(self, tup):
        return tup.stream

    def process_batch(self, key, tups):
        self.emit([len(tups)])
        for tup in tups:
            self.say("got", key, tup.values)
            (self.fail if tup.values == ("reject",) else self.ack)(tup.id)
