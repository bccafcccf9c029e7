"""Behaviour that the test kit and real Storm must agree on, with the right result of each case."""

import json
import sys
from dataclasses import dataclass, field

from pyshell import BatchingBolt, Bolt, FailTuple, ReliableSpout, Spout, Stream

TIMEOUT = 8
CONFIG = {"topology.message.timeout.secs": TIMEOUT}
TICKS = {"topology.tick.tuple.freq.secs": 1}
VALUES = [1, -(2**63), 0.1, 1e22, "ü\nend\n", None, True, [1, [2]], {"a": {"b": None}}]


def verdict(value, times_seen):
    """What the bolt downstream does with a tuple: ack, fail or nothing."""
    if value == "poison" or (value == "flaky" and times_seen == 1):
        return "fail"
    return None if value == "lost" and times_seen == 1 else "ack"


def say(component, *what):
    component.log(f"says {json.dumps(what)}")


@dataclass
class Scenario:
    """A bolt gets `inputs`, and their spout hears `outcomes`. The rest are in no order."""

    make: type
    inputs: list = field(default_factory=list)
    outcomes: list = field(default_factory=list)
    emits: list = field(default_factory=list)
    says: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    config: dict = field(default_factory=dict)


class Echo(Bolt):
    outputs = ["value"]

    def process(self, tup):
        self.emit([tup["value"]])


class Unanchored(Echo):
    def process(self, tup):
        self.emit([tup["value"]], anchors=[])


class Raises(Echo):
    def process(self, tup):
        if tup["value"] == "quietly":
            raise FailTuple
        self.emit([object() if tup["value"] == "object" else 1 / tup["value"]])


class SettlesTwice(Echo):
    def process(self, tup):
        getattr(self, tup["value"])(tup)
        self.fail(tup)
        self.ack(tup)


class Forgets(Echo):
    auto_ack = False


class Joins(Echo):
    auto_ack = False
    first = None

    def process(self, tup):
        if self.first is None:
            self.first = tup
            return
        pair, self.first = [self.first, tup], None
        self.emit([tup["value"]], anchors=pair)
        for each in pair:
            self.ack(each)


class Routes(Bolt):
    outputs = ["value", Stream(["value"], "side"), Stream(["value"], "picked", direct=True)]

    def process(self, tup):
        [judge] = self.context.tasks("judge")
        say(
            self,
            tup.values._fields,
            tup.task == self.context.tasks(tup.component)[0],
            self.context.task_index,
        )
        say(self, self.emit(["aside"], stream="side", need_task_ids=True) == [judge])
        say(self, self.emit(["chosen"], stream="picked", direct_task=judge, need_task_ids=True) == [judge])


class EmitsOnTick(Echo):
    auto_ack = False
    held = None

    def process(self, tup):
        self.held = tup

    def process_tick(self, tup):
        if self.held:
            self.emit([[tup.component, tup.stream, tup.task, *tup.values]], anchors=[self.held])
            self.ack(self.held)
            self.held = None


class HoldsLong(EmitsOnTick):
    """Acks its input after more than two timeouts, which is the longest that Storm takes."""

    ticks = 0

    def process_tick(self, tup):
        self.ticks += self.held is not None
        if self.ticks == 2 * TIMEOUT + 3:
            self.ack(self.held)


class Extends(HoldsLong):
    extend_timeouts_for = 60


class Resets(HoldsLong):
    def process_tick(self, tup):
        super().process_tick(tup)
        if self.held:
            self.reset_timeout(self.held)


class Batches(BatchingBolt):
    outputs = ["value"]
    batch_size = 2
    secs_between_batches = 2

    def process_batch(self, key, tups):
        self.emit([tups[-1]["value"]])


class Dies(Echo):
    auto_ack = False

    def process(self, tup):
        if tup["value"] == "die":
            sys.exit(3)


class Once:
    """Emits `values` in its first turn, once `may_start` says so."""

    outputs = ["value"]
    started = False

    def may_start(self):
        return True

    def next_tuple(self):
        if not self.started and self.may_start():
            self.started = True
            for value in self.values:
                self.emit([value], tup_id=None if value == "untracked" else (value, 1))


class Plain(Once, Spout):
    values = ["fine", "poison", "lost", "untracked"]

    def activate(self):
        say(self, "activate")

    def ack(self, tup_id):
        say(self, "ack", tup_id)

    def fail(self, tup_id):
        say(self, "fail", tup_id)


class Retries(Once, ReliableSpout):
    values = ["fine", "flaky", "lost"]

    def on_ack(self, message):
        say(self, "ack", message.values, message.attempts)

    def on_fail(self, message):
        say(self, "fail", message.values, message.timed_out)


class GivesUp(Once, ReliableSpout):
    values = ["poison"]
    max_fails = 2

    def on_give_up(self, message):
        say(self, "gave up", message.values, message.attempts)


def default(*values):
    return [["default", value] for value in values]


SCENARIOS = {
    "values_survive": Scenario(Echo, VALUES, ["ack"] * len(VALUES), default(*VALUES)),
    "a_fail_downstream_reaches_the_spout": Scenario(
        Echo, ["poison", "fine"], ["fail", "ack"], default("poison", "fine")
    ),
    "no_anchors_cut_the_tree": Scenario(Unanchored, ["poison"], ["ack"], default("poison")),
    "an_exception_fails_its_input_alone": Scenario(
        Raises,
        [0, "quietly", "object", 2],
        ["fail", "fail", "fail", "ack"],
        default(0.5),
        errors=["Raises raised ZeroDivisionError", "Raises raised UsageError"],
    ),
    "the_first_verdict_counts": Scenario(SettlesTwice, ["ack", "fail"], ["ack", "fail"]),
    "a_forgotten_input_times_out": Scenario(Forgets, ["fine"], ["timeout"], default("fine")),
    "an_emit_may_have_two_anchors": Scenario(
        Joins, [1, "poison", 2, "fine"], ["fail", "fail", "ack", "ack"], default("poison", "fine")
    ),
    "streams_and_task_ids": Scenario(
        Routes,
        [1],
        ["ack"],
        [["side", "aside"], ["picked", "chosen"]],
        [[["value"], True, 0], [True], [True]],
    ),
    "ticks_come": Scenario(EmitsOnTick, [1], ["ack"], default(["__system", "__tick", -1, 1]), config=TICKS),
    "a_batch_is_due_when_full_or_old": Scenario(
        Batches, [1, "poison", 3], ["fail", "fail", "ack"], default("poison", 3)
    ),
    "a_late_ack_is_no_ack": Scenario(HoldsLong, [1], ["timeout"], config=TICKS),
    "the_host_extends_a_timeout": Scenario(Extends, [1], ["ack"], config=TICKS),
    "a_bolt_resets_a_timeout": Scenario(Resets, [1], ["ack"], config=TICKS),
    "an_input_that_crashes_its_bolt_is_failed": Scenario(Dies, ["die"], ["fail"], errors=None),
    "a_spout_hears_its_own_ids": Scenario(
        Plain,
        emits=default(*Plain.values),
        says=[["activate"], ["ack", ["fine", 1]], ["fail", ["poison", 1]], ["fail", ["lost", 1]]],
    ),
    "a_reliable_spout_replays": Scenario(
        Retries,
        emits=default("fine", "flaky", "flaky", "lost", "lost"),
        says=[
            ["ack", ["fine"], 1],
            ["fail", ["flaky"], False],
            ["ack", ["flaky"], 2],
            ["fail", ["lost"], True],
            ["ack", ["lost"], 2],
        ],
    ),
    "a_reliable_spout_gives_up": Scenario(
        GivesUp,
        emits=default("poison", "poison", "poison"),
        says=[["gave up", ["poison"], 3]],
        errors=["Gave up on message ('poison', 1) after 3 attempt(s)"],
    ),
}
