import json
from collections import Counter
from pathlib import Path

import pytest

from pyshell import read_state
from tests.support.local import run_local

SHAPES = Path(__file__).with_name("topologies") / "shapes/topology.py"
# How many tuples reach the stateful bolt for one order, on each way.
WAYS = {"straight": 1, "cycle": 3, "shuffled": 2, "all": 4, "async": 1, "batch": 1}

pytestmark = pytest.mark.storm


def run(folder, records, tasks):
    result = run_local(SHAPES, folder, records, tasks, options=["--state", "sqlite:///state.db"], cwd=folder)
    print(result.stderr[-6000:])
    assert result.returncode == 0
    return result


def counted(folder):
    return {
        key: state["ways"] for key, state in read_state(f"sqlite:///{folder}/state.db", "shapes", "counts")
    }


def expected(records):
    orders = Counter(number % 7 for number in range(records))
    return {key: {way: 2 * count * each for way, each in WAYS.items()} for key, count in orders.items()}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    return folder, run(folder, records=400, tasks=2)


def test_each_way_counts_once_through_fails_and_the_deaths_of_a_spout_and_of_the_bolt(first_run):
    folder, _ = first_run
    assert (folder / "spout died").exists() and (folder / "bolt died").exists()
    assert counted(folder) == expected(400)


def test_windows_close_through_two_outboxes_before_the_run_ends_and_come_from_their_bolt(first_run):
    _, result = first_run
    minutes = Counter((number + (10 if number % 2 else 0)) // 60 * 60 + 60 for number in range(400))
    rows = {row["number"]: row for row in map(json.loads, result.stdout.splitlines())}
    assert [(row["end"], row["count"]) for _, row in sorted(rows.items())] == [
        (end, 2 * count * sum(WAYS.values())) for end, count in sorted(minutes.items())
    ]
    assert {(row["from"], *row["sources"]) for row in rows.values()} == {("minutes", "counts")}


def test_an_emit_for_a_whole_batch_is_refused_with_the_way_out(first_run):
    folder, _ = first_run
    assert "anchors=[tup]" in (folder / "refusal").read_text()


@pytest.mark.long
def test_a_second_run_with_more_tasks_counts_only_what_was_added_and_says_so(tmp_path):
    run(tmp_path, records=400, tasks=2)
    result = run(tmp_path, records=600, tasks=3)
    assert "has dropped inputs that it had passed already" in result.stderr
    totals = {key: sum(ways.values()) for key, ways in counted(tmp_path).items()}
    assert totals == {key: sum(ways.values()) for key, ways in expected(600).items()}
