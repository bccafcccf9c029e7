"""`pyshell state`"""

import json
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

import pytest
from click.testing import CliRunner

import pyshell
from pyshell.cli import main
from pyshell.protocol import registry
from pyshell.state.store import Fenced
from pyshell.testing import StatefulHarness
from tests.state.test_store import Counter


@dataclass
class Account:
    total: Decimal
    days: set = field(compare=False)


class Keeps(pyshell.StatefulBolt):
    def process(self, tup):
        self.state = tup["value"]
        self.set_timer(2e9, event_time=True)


class Counts(pyshell.AggregatingBolt):
    window_seconds = 60

    def add(self, state, tup):
        return (state or 0) + 1

    def on_window(self, start, end, state):
        pass


@pytest.fixture
def state(url):
    def run(*argv, answer=None, status=0):
        result = CliRunner().invoke(main, ["state", *argv, "--state", url], answer, {"COLUMNS": "200"})
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def filled(url):
    pyshell.register(Account)
    harness = StatefulHarness(Keeps(), ["key", "value", "at"], "key", time_field="at", state=url)
    harness.feed(["ann\x1b[2J", Account(Decimal("1.10"), {date(2020, 1, 2)}), 0])
    harness.feed([7, {1: b"hi", "nan": float("nan")}, 0])
    harness.feed([date(2021, 3, 4), [2**70], 0])
    harness.advance_event_time(86400)
    del registry.BY_NAME[registry.BY_CLASS.pop(Account).name]


LINES = [
    {"key": "ann\x1b[2J", "state": {"total": "1.10", "days": ["2020-01-02"]}},
    {"key": 7, "state": {"1": "aGk=", "nan": "nan"}},
    {"key": "2021-03-04", "state": [2**70]},
]


def test_list_gives_sizes_and_event_time(state, filled):
    row = state("list").splitlines()[1].split()
    assert row[:4] + row[-3:] == ["test", "bolt", "1", "3", "3", "0", "1970-01-02T00:00:00+00:00"]
    [listed] = json.loads(state("list", "--json"))
    assert (listed["keys"], listed["timers"], listed["event_time"]) == (3, 3, 86400)


def test_show_prints_all_keys_or_one_as_json_without_the_users_classes(state, filled):
    output = state("show", "test", "bolt")
    assert "\x1b" not in output
    assert sorted(map(json.loads, output.splitlines()), key=str) == sorted(LINES, key=str)
    for line in LINES:
        assert json.loads(state("show", "test", "bolt", str(line["key"]))) == line
    assert "no state for the key bob" in state("show", "test", "bolt", "bob", status=1)


def test_show_finds_the_open_windows_of_a_key(state, url):
    harness = StatefulHarness(Counts(), ["key", "at"], "key", time_field="at", state=url)
    for row in (["ann", 5], ["ann", 65], ["bob", 5]):
        harness.feed(row)
    lines = map(json.loads, state("show", "test", "bolt", "ann").splitlines())
    assert [line["key"] for line in lines] == [["ann", 60], ["ann", 120]]


def test_clear_asks_first_and_fences_a_running_task(state, url):
    counter = Counter(url)
    counter.count(("a", 1, ""))
    assert "Delete 1 keys" in state("clear", "test", "bolt", answer="n\n", status=1)
    assert state("show", "test", "bolt")
    state("clear", "test", "bolt", answer="y\n")
    assert not state("show", "test", "bolt")
    with pytest.raises(Fenced):
        counter.count(("a", 2, ""))


def test_forget_lets_a_sequence_count_again_and_keeps_the_states(state, url):
    counter = Counter(url)
    counter.count(("a", 1, ""), ("a", 5, ""))
    counter.engine.hear("spout", 0, [("spout/file", 5, None, "active")])
    counter.count(("a", 1, ""))
    assert counter.engine.under_floor == {"spout/file": 1}
    assert "It knows: spout/file" in state("forget", "test", "bolt", "file", status=1)
    state("forget", "test", "bolt", "spout/file", "--yes")
    Counter(url).count(("a", 1, ""), ("a", 5, ""))
    assert json.loads(state("show", "test", "bolt")) == {"key": "a", "state": 4}
