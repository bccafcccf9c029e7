import csv

import pytest

from tests.support import wait_until

TIMEOUT = 4


@pytest.fixture(scope="module")
def journal(on_storm):
    with on_storm("extensions") as journal:
        journal.wait_for(5, event="ready")
        journal.signal("go")
        journal.wait_for(3, event="ack")
        journal.wait_for(component="for-forgets", event="fail")
        journal.wait_for(2, component="plain", event="process")
        wait_until(lambda: reported(journal, "measures", "lookup"), 60, "the reporter")
    return journal


def reported(journal, component, name):
    """The last row that Storm's reporter wrote for the metric."""
    for file in (journal.folder / "csv").glob(f"*.{component}.*-{name}.csv"):
        return [None, *csv.DictReader(file.read_text().splitlines())][-1]


def test_a_tuple_that_takes_four_timeouts_is_processed_once_with_reset_timeout(journal):
    assert len(journal.find(component="resets", event="process")) == 1
    assert [(entry["event"], entry["attempts"]) for entry in journal.find(component="for-resets")] == [
        ("ack", 1)
    ]


def test_without_reset_timeout_it_is_replayed(journal):
    assert journal.find(component="for-plain")[0]["event"] == "fail"
    assert [entry["job"] for entry in journal.find(component="plain", event="process")][:2] == [0, 0]


def test_the_setting_also_covers_inputs_queued_behind_a_slow_one(journal):
    assert [entry["job"] for entry in journal.find(component="extends", event="process")] == [0, 1, 2]
    assert [entry["event"] for entry in journal.find(component="for-extends")] == ["ack"]


def test_a_forgotten_tuple_times_out_after_the_limit(journal):
    assert journal.find(component="for-forgets")[0]["age"] > 3 * TIMEOUT


def test_metrics_declared_in_python_are_exact_in_storms_own_reporter(journal):
    inputs = int(reported(journal, "measures", "pyshell.process.inputs")["count"])
    assert (inputs, int(reported(journal, "measures", "sum")["count"])) == (1000, sum(range(1000)))
    assert reported(journal, "measures", "ratio")["value"] == "0.25"
    timer = reported(journal, "measures", "lookup")
    assert (timer["count"], float(timer["p50"])) == ("1000", 2.0)


def test_built_in_metrics_are_there_too(journal):
    assert int(reported(journal, "resets", "pyshell.process.micros")["count"]) > 3 * TIMEOUT * 1e6
    assert int(reported(journal, "for-plain", "pyshell.replays")["count"]) > 0
    assert reported(journal, "for-measures", "pyshell.cached")["value"] == "0"
    assert reported(journal, "resets", "pyshell.restarts")["count"] == "0"
