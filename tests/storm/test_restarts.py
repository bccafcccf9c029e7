"""Under our hosts a dead Python process takes nothing with it."""

import os
import signal

import pytest

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def journal(on_storm):
    with on_storm("crashes") as journal:
        journal.wait_for(10, event="held")
        os.kill(journal.find(event="active")[0]["pid"], signal.SIGKILL)
        journal.wait_for(component="phoenix", event="ack", id=9)
        journal.wait_for(event="finished", patience=300)
        journal.errors, journal.workers = journal.run.errors(), journal.run.worker_pids()
    return journal


def test_the_worker_outlives_every_death_and_all_is_acked(journal):
    assert len(journal.find(component="mortal", event="ready")) == 5
    assert sorted({entry["worker"] for entry in journal.find()}) == journal.workers
    (end,) = journal.find(event="finished")
    assert sorted(end["acked"]) == list(range(100_000))


@pytest.mark.parametrize(("death", "number"), [("SIGKILL", 20_000), ("segfault", 45_000)])
def test_open_inputs_are_failed_within_two_seconds(journal, death, number):
    (died,) = journal.find(event=death)
    assert 0 < journal.find(event="failed", number=number)[0]["time"] - died["time"] < 2


@pytest.mark.parametrize(
    "parts",
    [
        ["last words before SIGKILL", "exit status 137 (signal 9)"],
        ["last words before segfault", "(signal 11)", "Segmentation fault", "in process"],
        ["pyshell.stall.limit.secs", "in process"],
        ["heartbeat timeout", "in process"],
    ],
)
def test_storms_errors_say_how_it_died(journal, parts):
    assert any(all(part in error for part in parts) for error in journal.errors), journal.errors


def test_a_restarted_spout_emits_again_and_hears_only_of_its_own_messages(journal):
    successor = journal.find(event="active")[1]["pid"]
    assert [(ack["pid"], ack["id"]) for ack in journal.find(event="ack")] == [(successor, 9)]
