"""Every release must go on from what stored-1.json holds: one key's state and timers, in format 1."""

import json
from pathlib import Path

from pyshell import StatefulBolt
from pyshell.testing import StatefulHarness
from tests.windows.bolts import FIELDS, Collect, Pair

STORED = json.loads(Path(__file__).with_name("stored-1.json").read_text())


def going_on_from(stored, bolt):
    class Earlier(StatefulBolt):
        outputs = bolt.outputs

        def process(self, tup):
            self.state = stored["state"]
            for at in stored["timers"]:
                self.set_timer(at, event_time=True)

    harness = StatefulHarness(Earlier(), {"left": FIELDS, "right": FIELDS}, "key", time_field="time")
    harness.feed(["a", 0, 0], component="left")
    harness.restart(bolt)
    harness.feed(["a", 7, 4], component="right")
    harness.finish()
    assert harness.states == {}
    return harness


def test_stored_windows_take_more_inputs_and_close():
    bolt = going_on_from(STORED["windows"], Collect(window_seconds=60))
    assert bolt.values() == [["a", 0, 60, [1, 2, 4]], ["a", 60, 120, [3]]]


def test_stored_tuples_find_partners_and_expire():
    bolt = going_on_from(STORED["join"], Pair(within=10))
    assert (bolt.values(), bolt.values("unmatched")) == ([[1, 4]], [["left", 3]])
