import importlib
import inspect
import io
import logging
import sys

import pytest

import pyshell
from pyshell import Bolt, ReliableSpout, Spout, UsageError
from pyshell.component import StormHandler
from pyshell.testing import BoltHarness, Emit, SpoutHarness


class Does(Bolt):
    outputs = ["value"]

    def __init__(self, action):
        self.action = action

    def process(self, tup):
        self.action(self, tup)


def fed(action, **options):
    bolt = BoltHarness(Does(action), ["value"], **options)
    bolt.feed([1])
    return bolt


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("bolt", "Bolt BatchingBolt TicklessBatchingBolt Tuple"),
        ("spout", "Spout ReliableSpout"),
        ("component", "Component Tuple"),
        ("exceptions", "StormWentAwayError"),
        ("version", "VERSION __version__"),
    ],
)
def test_pystorms_module_paths_lead_to_our_names(module, names):
    for name in names.split():
        assert getattr(importlib.import_module(f"pyshell.{module}"), name) is getattr(pyshell, name)


@pytest.mark.parametrize(
    ("method", "names"),
    [
        ("Component.__init__", "input_stream output_stream rdb_signal serializer"),
        ("Component.initialize", "storm_conf context"),
        ("Component.log", "message level"),
        ("Component.raise_exception", "exception tup"),
        ("Component.report_metric", "name value"),
        ("Component.send_message", "message"),
        ("Bolt.process", "tup"),
        ("Bolt.process_tick", "tup"),
        ("Bolt.emit", "tup stream anchors direct_task need_task_ids"),
        ("Bolt.ack", "tup"),
        ("Bolt.fail", "tup"),
        ("BatchingBolt.group_key", "tup"),
        ("BatchingBolt.process_batch", "key tups"),
        ("ReliableSpout.emit", "tup tup_id stream direct_task need_task_ids"),
        ("ReliableSpout.ack", "tup_id"),
        ("ReliableSpout.fail", "tup_id"),
    ],
)
def test_arguments_keep_their_names_and_places(method, names):
    owner, name = method.split(".")
    _, *parameters = inspect.signature(getattr(getattr(pyshell, owner), name)).parameters.values()
    assert [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD] == names.split()


def test_the_constructor_takes_what_it_can_honour_and_refuses_the_rest():
    Bolt(sys.stdin, sys.stdout, rdb_signal=None, serializer="json")
    with pytest.raises(UsageError, match="only JSON"):
        Bolt(serializer="msgpack")
    with pytest.raises(UsageError, match=r"pyshell\.testing"):
        Bolt(input_stream=io.BytesIO())


def test_hand_written_frames_are_carried_out_and_cannot_halt_the_worker():
    def by_hand(self, tup):
        self.send_message({"command": "emit", "tuple": [1], "anchors": [tup.id]})
        self.send_message({"command": "emit", "tuple": [self.read_task_ids()], "need_task_ids": False})
        self.send_message({"command": "log", "msg": 5, "level": 3})
        self.send_message({"command": "error", "msg": "oh"})
        self.send_message({"command": "sync"})
        for verdict in ("fail", "ack"):
            self.send_message({"command": verdict, "id": tup.id})
        with pytest.raises(UsageError, match="already acked or failed"):
            self.send_message({"command": "emit", "tuple": [1], "anchors": [tup.id]})
        with pytest.raises(UsageError, match="no multilang command"):
            self.send_message({"command": "dance"})
        with pytest.raises(UsageError, match="No emit is waiting"):
            self.read_task_ids()

    bolt = fed(by_hand)
    [tup] = bolt.failed
    assert bolt.emits == [Emit([1], anchors=[tup]), Emit([[2]])]
    assert (bolt.logs, bolt.errors) == ([("warn", "5")], ["oh"])


def test_a_spouts_hand_written_emit_is_tracked(mocker):
    class ByHand(Spout):
        outputs = ["value"]
        ack = mocker.Mock()

        def next_tuple(self):
            self.send_message({"command": "emit", "tuple": [1], "id": "first"})

    spout = SpoutHarness(ByHand())
    spout.ack(*spout.next())
    ByHand.ack.assert_called_once_with("first")


def test_fail_can_look_up_its_message_on_every_attempt():
    class Looks(ReliableSpout):
        outputs = ["value"]
        max_fails = 2
        backoff = 0
        seen = []

        def activate(self):
            self.emit(["x"], tup_id="id")

        def next_tuple(self):
            pass

        def fail(self, tup_id):
            self.seen.append((self.failed_tuples[tup_id], self.unacked_tuples[tup_id][0]))

    spout = SpoutHarness(Looks())
    cache = spout.component.unacked_tuples
    assert (cache, list(cache), len(cache)) == ({"id": (["x"], None, None, False)}, ["id"], 1)
    while spout.pending:
        spout.fail(*spout.pending)
        spout.next()
    assert Looks.seen == [(0, ["x"]), (1, ["x"]), (2, ["x"])]
    assert (len(cache), "id" in cache, spout.component.failed_tuples) == (0, False, {})


def test_the_log_settings_choose_a_level_and_a_file(tmp_path):
    config = {
        "pystorm.log.level": "debug",
        "pystorm.log.path": str(tmp_path),
        "pystorm.log.file": "{topology_name}-{component_name}-{task_id}.log",
        "pystorm.log.format": "%(levelname)s %(message)s",
    }
    before = list(logging.getLogger().handlers), logging.getLogger().level
    fed(lambda self, tup: self.logger.debug("snow ☃"), config=config).close()
    assert (tmp_path / "test-bolt-1.log").read_text(encoding="utf-8") == "DEBUG snow ☃\n"
    assert (logging.getLogger().handlers, logging.getLogger().level) == before
    with pytest.raises(UsageError, match="the levels are"):
        fed(print, config={"pystorm.log.level": "loud"})


def test_a_storm_handler_takes_the_serializer():
    def own_logger(self, tup):
        logger = logging.Logger("apart")
        logger.addHandler(StormHandler(self.serializer))
        logger.error("hello")

    assert fed(own_logger).logs == [("error", "apart: hello")]
