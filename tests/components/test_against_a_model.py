"""Random user behaviour against a model of Storm's hosts, which shares no code with our checks."""

import json
import random
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from pyshell import Bolt, FailTuple, ReliableSpout, StormWentAwayError, UsageError
from pyshell.protocol.handshake import Handshake
from pyshell.protocol.json_wire import JsonWire
from pyshell.runtime.inbox import Inbox
from pyshell.runtime.outbox import Outbox
from pyshell.runtime.session import Session
from tests.support.pipes import HEARTBEAT, encode, handshake, tuple_frame

CONTEXT = handshake("")["context"]
BAD_VALUES = [float("nan"), float("inf"), 2**64, b"raw", "\ud800", {1: 2}, object()]
VALUES = st.sampled_from([1, -0.5, "end", "\nend\n", "中", None, [{"a": []}]] * 4 + BAD_VALUES)
EMITS = st.fixed_dictionaries(
    {"tup": st.lists(VALUES, min_size=1, max_size=1) | st.lists(VALUES, max_size=2)},
    optional={
        "stream": st.sampled_from(["default", "pair", "direct", "unheard", "typo", "__ack_ack"]),
        "direct_task": st.sampled_from([None, None, 0, 3, 4]),
        "need_task_ids": st.booleans(),
    },
)
BACK = st.integers(0, 3)
ACTIONS = st.one_of(
    st.tuples(st.just("emit"), EMITS, st.none() | st.lists(BACK, max_size=2), st.booleans()),
    st.tuples(st.just("emit"), st.just({"tup": [1]}), st.none(), st.booleans()),
    st.tuples(st.sampled_from(["ack", "fail", "log", "metric", "flush"]), BACK),
    st.tuples(st.just("raise"), st.sampled_from([ValueError, FailTuple])),
)
SCRIPTS = st.lists(st.lists(ACTIONS, max_size=5), min_size=1, max_size=8)


class Halted(BaseException):
    """Not an Exception, so that the component's loop cannot swallow it."""


def require(condition, frame):
    if not condition:
        raise Halted(frame)


def storm_can_carry(value):
    if isinstance(value, dict):
        return all(map(storm_can_carry, [*value, *value.values()]))
    if isinstance(value, list):
        return all(map(storm_can_carry, value))
    if isinstance(value, str):
        return not any("\ud800" <= char <= "\udfff" for char in value)
    return value is None or abs(value) < 2**63


class Model:
    def __init__(self, seed, commands, writes_allowed=10**9):
        self.chance = random.Random(seed)
        self.commands = commands
        self.writes_allowed = writes_allowed
        self.unread = b""
        self.inputs = set()
        self.frames = []
        self.now = 0.0

    def run(self, component):
        inbox, outbox = Inbox(self.read, JsonWire()), Outbox(self.write, JsonWire())
        session = Session(Handshake(handshake("")), inbox, outbox, lambda: self.now, launched=True)
        loop = component._attach(session)
        loop.start()
        with suppress(StormWentAwayError):
            while True:
                loop.step()
        # As `close()` might, after the pipe has broken.
        for tup_id in list(self.inputs):
            with suppress(StormWentAwayError):
                component.ack(tup_id) if self.writes_allowed < 0 else None
                outbox.flush()

    def read(self, timeout):
        if not self.unread:
            self.unread = self.more()
        size = self.chance.choice([1, 3, 50, 10_000])
        data, self.unread = self.unread[:size], self.unread[size:]
        return data

    def more(self):
        return b""

    def write(self, data):
        self.writes_allowed -= 1
        if self.writes_allowed == -1:  # Just this write is lost.
            raise StormWentAwayError
        *texts, rest = data.decode().split("\nend\n")
        require(rest == "", data)
        for frame in map(json.loads, texts):
            self.frames.append(frame)
            require(frame.get("command") in self.commands, frame)
            require(isinstance(frame.get("msg", ""), str), frame)
            if frame["command"] == "emit":
                self.emit(frame)
            elif frame["command"] in ("ack", "fail"):
                require(frame["id"] in self.inputs, frame)
                self.inputs.remove(frame["id"])

    def emit(self, frame):
        stream = frame.get("stream", "default")
        require(not stream.startswith("__") and storm_can_carry(frame["tuple"]), frame)
        require(len(frame["tuple"]) == len(CONTEXT["stream->outputfields"].get(stream, [0] * 9)), frame)
        require(set(frame.get("anchors", [])) <= self.inputs, frame)
        require(("task" in frame) == (stream == "direct"), frame)
        if "task" in frame:
            require(frame["task"] >= 2**31 and frame["task"] % 2**32 in (4, 5), frame)
        elif frame.get("need_task_ids", True):
            self.unread += encode([3])

    def sent(self, command):
        return [frame for frame in self.frames if frame["command"] == command]


def act(component, action, emit):
    if action[0] == "emit":
        try:
            emit(action[1], action[2])
        except UsageError:
            if not action[3]:
                raise
    elif action[0] == "raise":
        raise action[1]
    elif action[0] == "log":
        component.log([None, "\ud800\nend\n", b"raw", 5][action[1]])
    elif action[0] == "metric":
        component.report_metric("unregistered", action[1])
    elif action[0] == "flush":
        component._storm.outbox.flush()


class RandomBolt(Bolt):
    def __init__(self, script, autos):
        self.script = script
        self.auto_anchor, self.auto_ack, self.auto_fail = autos
        self.seen, self.emitted, self.raised, self.acked_by_hand = [], [], set(), set()

    def back(self, steps):
        return self.seen[max(0, len(self.seen) - 1 - steps)]

    def process(self, tup):
        self.seen.append(tup)
        self.raised.add(tup.id)
        for action in self.script[int(tup.id)]:
            if action[0] in ("ack", "fail"):
                getattr(self, action[0])(self.back(action[1]))
                self.acked_by_hand |= {self.back(action[1]).id} if action[0] == "ack" else set()
            act(self, action, self.emit_and_note)
        self.raised.remove(tup.id)

    def emit_and_note(self, arguments, steps):
        anchors = None if steps is None else [self.back(step) for step in steps]
        self.emit(**arguments, anchors=anchors)
        meant = self.seen[-1:] * self.auto_anchor if anchors is None else anchors
        self.emitted.append(([tup.id for tup in meant], arguments["tup"]))


@settings(derandomize=True, max_examples=400, deadline=None)
@given(SCRIPTS, st.tuples(*[st.booleans()] * 3), st.integers(), st.sampled_from([10**9, 10**9, 0, 1, 3]))
def test_no_bolt_can_halt_a_worker_or_ack_lost_output(script, autos, seed, writes_allowed):
    host = Model(seed, {"emit", "ack", "fail", "sync", "log", "error"}, writes_allowed)
    host.inputs = {str(number) for number in range(len(script))}
    host.unread = encode(*(frame for at in range(len(script)) for frame in (tuple_frame(at, at), HEARTBEAT)))
    bolt = RandomBolt(script, autos)
    host.run(bolt)
    arrived = [(frame["anchors"], frame["tuple"]) for frame in host.sent("emit")]
    for ack in host.sent("ack"):
        assert ack["id"] not in bolt.raised - bolt.acked_by_hand
        assert all(emit in arrived for emit in bolt.emitted if ack["id"] in emit[0])
    if host.writes_allowed >= 0:
        assert arrived == bolt.emitted and len(host.sent("sync")) == len(script)
        assert not (host.inputs and bolt.auto_ack and bolt.auto_fail)


class SpoutModel(Model):
    def __init__(self, seed):
        super().__init__(seed, {"emit", "sync", "log", "error"})
        self.turns = 0
        self.settled = set()

    def more(self):
        require(len(self.sent("sync")) == self.turns, "one sync for each command")
        self.turns += 1
        self.now += self.chance.choice([0, 1, 40])
        ids = [frame["id"] for frame in self.sent("emit") if "id" in frame]
        require(len(set(ids)) == len(ids), "an id went out twice")
        pending = [each for each in ids if each not in self.settled]
        ending = self.turns > 60
        if pending and (ending or self.chance.random() < 0.5):
            chosen = self.chance.choice(pending if ending else ids)  # At times a late or second verdict.
            self.settled.add(chosen)
            return encode({"command": "ack" if ending else self.chance.choice(["ack", "fail"]), "id": chosen})
        return b"" if self.turns > 200 else encode({"command": "next", "id": ""})


class RandomSpout(ReliableSpout):
    def __init__(self, script, max_fails, dead_letter_stream):
        self.script, self.max_fails, self.dead_letter_stream = list(script), max_fails, dead_letter_stream
        self.emitted, self.ended = [], []

    def next_tuple(self):
        for action in self.script.pop() if self.script else ():
            act(self, action, self.emit_and_note)

    def emit_and_note(self, arguments, steps):
        self.emit(**arguments, tup_id=(steps and tuple(steps)) or None)
        self.emitted.append(arguments["tup"])

    def fail(self, tup_id):
        self.next_tuple()

    def on_ack(self, message):
        self.ended.append(message.values)
        self.next_tuple()

    on_give_up = on_ack


@settings(derandomize=True, max_examples=150, deadline=None)
@given(SCRIPTS, st.sampled_from([None, 0, 1]), st.sampled_from([None, "dead"]), st.integers())
def test_no_spout_can_halt_a_worker_and_every_message_ends_once(script, max_fails, dead_letters, seed):
    spout = RandomSpout(script, max_fails, dead_letters)
    SpoutModel(seed).run(spout)
    assert sorted(map(repr, spout.ended)) == sorted(map(repr, spout.emitted))
    assert not spout.unacked_tuples
