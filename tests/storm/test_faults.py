"""No message is lost and no worker dies, under both kinds of host."""

import os
import signal

import pytest

from tests.support import wait_until

pytestmark = [pytest.mark.matrix, pytest.mark.long]


def test_with_zero_ackers_nothing_hangs_or_stays_cached_and_one_warning_says_so(on_storm, stock_hosts):
    with on_storm("no_ackers", stock_hosts=stock_hosts) as journal:
        journal.wait_for(2, event="done")
    assert journal.find(component="numbers")[0]["cached"] == 0
    assert journal.find(component="refuse")[0]["seen"] == 5000
    assert journal.run.worker_log().count("retries are off") == 1


def test_a_hundred_thousand_messages_with_faults_end_acked_or_dead_lettered(on_storm, stock_hosts):
    with on_storm("faults", stock_hosts=stock_hosts, workers=2) as journal:
        (end,) = journal.wait_for(event="finished", patience=400)
        assert any("Traceback" in error for error in journal.run.errors())
    (sink,) = journal.wait_for(event="closed", patience=10)
    assert sorted(end["acked"] + end["given_up"]) == list(range(100_000))
    assert set(end["given_up"]) >= set(range(999, 100_000, 1000)) and len(end["given_up"]) < 200
    assert set(sink["default"]) >= set(end["acked"])
    assert sink["dead"] == sorted(end["given_up"])
    assert end["fails"] > 3000 and end["timeouts"] >= 90
    assert len(journal.find(event="ready")) == 4, "a process was started twice"


def test_every_message_is_acked_after_kill_9_of_a_bolt_and_of_a_worker(on_storm, stock_hosts):
    with on_storm("victims", stock_hosts=stock_hosts, workers=2) as journal:
        (spout,) = journal.wait_for(event="ready")

        def distant_bolts():
            return [entry for entry in journal.find(event="working") if entry["worker"] != spout["worker"]]

        os.kill(wait_until(distant_bolts, 180, "a bolt in the other worker")[0]["pid"], signal.SIGKILL)
        wait_until(lambda: len(distant_bolts()) == 2, 180, "the bolt to come back")
        os.kill(distant_bolts()[1]["worker"], signal.SIGKILL)
        wait_until(lambda: len(distant_bolts()) == 3, 180, "the worker to come back")
        journal.signal("hurry")
        (end,) = journal.wait_for(event="finished")
    assert sorted(end["acked"]) == list(range(20_000))
    assert end["fails"] > 0 and end["pid"] == spout["pid"]


def test_a_start_up_failure_shows_its_traceback_and_ends_the_worker(on_storm, stock_hosts):
    with on_storm("stillborn", stock_hosts=stock_hosts) as journal:
        worker = journal.wait_for(event="tried")[0]["worker"]
        wait_until(lambda: worker not in journal.run.worker_pids(), 120, "the worker to end")
        errors = journal.run.errors()
    assert any("in initialize" in error and "ConnectionError: no database" in error for error in errors)
    assert len(journal.find(worker=worker)) == (1 if stock_hosts else 3)
