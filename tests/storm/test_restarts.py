"""Under our hosts a dead Python process takes nothing with it."""

import os
import signal

import pytest

from tests.storm.conftest import java_jar

pytestmark = [pytest.mark.long, pytest.mark.matrix]

WIRES = ["packed", "json"]


@pytest.fixture(scope="module")
def journal(on_storm, tmp_path_factory):
    with on_storm("crashes", options=["--include-jar", java_jar(tmp_path_factory.mktemp("java"))]) as journal:
        journal.wait_for(10, event="held")
        os.kill(journal.find(event="active")[0]["pid"], signal.SIGKILL)
        journal.wait_for(component="phoenix", event="ack", id=9)
        journal.wait_for(8, event="finished", patience=300)
        journal.errors, journal.workers = journal.run.errors(), journal.run.worker_pids()
    journal.log = journal.run.worker_log()
    return journal


def outcome(journal, bolt):
    (end,) = journal.find(component=f"{bolt} numbers", event="finished")
    return sorted(end["acked"]), sorted(end["given_up"])


def test_the_worker_outlives_every_death(journal):
    assert sorted({entry["worker"] for entry in journal.find()}) == journal.workers


@pytest.mark.parametrize("wire", WIRES)
def test_a_death_that_does_not_come_back_costs_no_message_an_attempt(journal, wire):
    assert len(journal.find(component=f"mortal {wire}", event="ready")) == 5
    assert outcome(journal, f"mortal {wire}") == (list(range(10_000)), [])


@pytest.mark.parametrize("bolt", ["plain packed", "plain json", "batches", "concurrent"])
def test_only_the_tuples_that_crash_a_bolt_are_given_up_and_their_values_are_reported(journal, bolt):
    poison = [100, 101, 1500]
    assert outcome(journal, bolt) == ([number for number in range(2000) if number not in poison], poison)
    assert f"crashes '{bolt}', and is failed: [1500, {{name=no. 1500}}]" in journal.log


def test_another_program_may_hang_write_garbage_and_name_an_unknown_metric(journal):
    assert outcome(journal, "foreign") == ([0, 1, 2], [])
    for text in (
        "did not answer the handshake in 36 s",
        "broke the protocol",
        "The metric unknown is dropped",
    ):
        assert text in journal.log


def test_an_exception_in_java_is_shown_with_its_stack_and_not_blamed_on_the_child(journal):
    (error,) = [error for error in journal.errors if "'innocent'" in error]
    assert "Java code failed" in error and "at Throws.chooseTasks" in error and "protocol" not in error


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
