"""Written for Storm's own storm.py. The files beside it start one class each."""

import json

import storm

LINES = ["to be or", "boom", "naïve ☃", "reject this", "to be"]


def say(*what):
    storm.log("says " + json.dumps(what))


def role(component):
    return component.rpartition("-")[2]


class Knows:
    def initialize(self, conf, context):
        self.roles = {int(task): role(name) for task, name in context["task->component"].items()}
        say("initialize", conf["greeting"], self.roles[context["taskid"]])


class Lines(Knows, storm.Spout):
    sent = 0

    def activate(self):
        say("activate")

    def nextTuple(self):
        if self.sent < len(LINES):
            tasks = storm.emit([LINES[self.sent], {"n": [self.sent, 0.5, None]}], id=self.sent)
            say("sent to", [self.roles[task] for task in tasks])
            self.sent += 1

    def ack(self, id):
        say("ack", id)

    def fail(self, id):
        say("fail", id)
        if id == 1:
            storm.emit(["calm", None], id="again")


class Split(Knows, storm.BasicBolt):
    def process(self, tup):
        line, extra = tup.values
        say("got", type(tup.values).__name__, role(tup.component), tup.stream, self.roles[tup.task], extra)
        if line == "boom":
            raise ValueError(line)
        for word in line.split():
            storm.emit([word], anchors=[])  # A basic bolt anchors whatever this says.
        storm.emitBolt([len(line)], "lengths")
        say("sent to", [self.roles[task] for task in storm.readTaskIds()])


class Count(Knows, storm.Bolt):
    """Holds its inputs until a tick, which shows that nothing acks them for it."""

    held = []

    def process(self, tup):
        if tup.stream != "__tick":
            self.held.append(tup)
            return
        while self.held:
            each = self.held.pop()
            say("got", each.stream, each.values, storm.emit(each.values, anchors=[each]))
            (storm.fail if each.values == ["reject"] else storm.ack)(each)
        storm.ack(tup)
