"""The Nimbus verbs, in states that a real cluster cannot be brought into on cue."""

from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from pyshell.cli import cluster, main
from pyshell.deploy import nimbus
from pyshell.deploy.connection import NimbusError
from pyshell.deploy.structs import wire


class StandIn:
    """Answers Nimbus's calls. `before` hears of each, and may raise."""

    def __init__(self):
        self.ids = {"words": "old"}
        self.before = lambda method, *args: None

    def call(self, method, *args):
        self.before(method, *args)
        if method == "submitTopologyWithOpts":
            self.ids[args[0]] = "new"
        elif method == "killTopologyWithOpts":
            del self.ids[args[0]]
        elif method == "getClusterInfo":
            summaries = [wire.Summary(key, name, 1, 1, 1, 1, "ACTIVE") for name, key in self.ids.items()]
            return wire.Cluster([], summaries, [])


@pytest.fixture
def stand_in(monkeypatch):
    stand_in = StandIn()
    monkeypatch.setattr(nimbus, "connect", lambda _: SimpleNamespace(call=stand_in.call, close=lambda: None))
    return stand_in


def invoke(*argv):
    return CliRunner().invoke(main, [*map(str, argv), "--nimbus", "localhost"], env={"COLUMNS": "40"})


@pytest.fixture
def replace(stand_in, monkeypatch, tmp_path):
    monkeypatch.setattr(cluster, "build_jar", lambda file, args, jar, options: jar.touch() or [])
    topology = SimpleNamespace(name="words", nodes={}, storm_config=dict)
    monkeypatch.setattr(cluster, "load_aside", lambda *given: topology)
    return lambda: invoke("submit", tmp_path / "topology.py", "--replace")


def test_replace_submits_even_if_the_old_topology_goes_by_itself_meanwhile(stand_in, replace):
    def finish_draining(method, *args):
        if method == "killTopologyWithOpts":
            stand_in.ids.pop("words", None)

    stand_in.before = finish_draining
    assert replace().exit_code == 0
    assert stand_in.ids == {"words": "new"}


@pytest.mark.parametrize("mishap", [KeyboardInterrupt(), NimbusError("Lost the connection.")], ids=repr)
def test_a_replace_that_is_cut_short_after_the_kill_says_that_nothing_may_run(stand_in, replace, mishap):
    def fail_once_killed(method, *args):
        if "words" not in stand_in.ids:
            raise mishap

    stand_in.before = fail_once_killed
    result = replace()
    assert result.exit_code == 1
    assert "the old 'words' may be killed with no successor" in result.output.splitlines()[-1]


def test_a_replace_that_is_cut_short_during_the_trial_names_what_it_leaves(stand_in, replace):
    def interrupt(method, *args):
        if method == "killTopologyWithOpts":
            raise KeyboardInterrupt

    stand_in.before = interrupt
    sentence = replace().output.splitlines()[-1]
    assert stand_in.ids.pop("words") == "old"
    (trial,) = stand_in.ids
    assert trial in sentence
    assert "untouched" in sentence


def test_a_narrow_screen_cuts_no_name_and_no_number(stand_in, monkeypatch):
    name = "[bold]计数[/bold]-of-the-orders-from-every-region"
    row = nimbus.ComponentStats(name, "bolt", 1, 2, 12_345_678_901, 12_345_678_900, 1, 0.5)
    monkeypatch.setattr(nimbus.Nimbus, "stats", lambda *given: [row])
    stand_in.ids = {name: "id"}
    assert invoke("list").stdout.splitlines()[1].split() == [name, "ACTIVE", "1", "1", "1", "0:00:01"]
    cells = invoke("stats", "words").stdout.splitlines()[1].split()
    assert cells == [name, "bolt", "1", "2", "12,345,678,901", "12,345,678,900", "1", "0.5", "ms"]
