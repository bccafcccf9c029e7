"""Bolts that say exactly which inputs they were given."""

from pyshell import AggregatingBolt, JoinBolt, Stream
from pyshell.testing import StatefulHarness

FIELDS = ["key", "time", "id"]


class Collect(AggregatingBolt):
    outputs = ["key", "start", "end", "ids", Stream(FIELDS, "late")]
    late_stream = "late"

    def __init__(self, **settings):
        vars(self).update(settings)

    def initial_state(self):
        return []

    def add(self, state, tup):
        state.append(tup["id"])
        return state

    def merge(self, a, b):
        return a + b

    def on_window(self, start, end, state):
        self.emit([self.key, start, end, sorted(state)])


class Pair(JoinBolt):
    outputs = ["left", "right", Stream(["side", "id"], "unmatched"), Stream(FIELDS, "late")]
    late_stream = "late"

    def __init__(self, **settings):
        vars(self).update(settings)

    def on_match(self, left, right):
        self.emit([left["id"], right["id"]])

    def on_unmatched(self, tup):
        self.emit([tup.component, tup["id"]], stream="unmatched")


def start(bolt, **settings):
    inputs = {"left": FIELDS, "right": FIELDS} if isinstance(bolt, JoinBolt) else FIELDS
    return StatefulHarness(bolt, inputs, "key", **{"time_field": "time", **settings})
