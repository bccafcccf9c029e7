"""Every release must go on from the open windows and stored tuples that the first one wrote."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.windows.bolts import Collect, Pair, start


@pytest.mark.parametrize(
    ("name", "bolt", "emits"),
    [
        ("fixed", Collect(window_seconds=60), [["a", 0, 60, [1, 2, 4]], ["a", 60, 120, [3]]]),
        ("sessions", Collect(session_gap=10), [["a", 0, 17, [1, 2, 4]], ["a", 70, 80, [3]]]),
        ("join", Pair(within=10), [[1, 4], ["left", 3]]),
    ],
)
def test_what_was_stored_takes_another_input_and_closes(tmp_path, name, bolt, emits):
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript(Path(__file__).with_name("format-1.sql").read_text())
    with start(bolt, state=f"sqlite:///{tmp_path}/state.db", name=name) as harness:
        harness.feed(["a", 7, 4], component="right" if name == "join" else None)
        harness.finish()
        assert ([emit.values for emit in harness.emits], harness.states) == (emits, {})
