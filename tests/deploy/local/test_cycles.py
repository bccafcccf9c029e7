"""Feedback loops on real Storm."""

from pathlib import Path

import pytest

from tests.support.local import run_local

pytestmark = [pytest.mark.storm, pytest.mark.long]

LOOPS = Path(__file__).with_name("topologies") / "loops.py"


def test_a_loop_that_outgrows_storms_own_queues_runs_to_its_end_and_its_tree_is_acked():
    result = run_local(LOOPS, 1, 17, options=["-c", "topology.message.timeout.secs=120"])
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == ["acked", f"{2**17} leaves"]


def test_a_deadlocked_loop_fails_the_run_and_names_the_settings():
    settings = ["topology.executor.receive.buffer.size=256", "topology.message.timeout.secs=5"]
    result = run_local(LOOPS, 1, 17, options=[f"--config={each}" for each in settings], timeout=120)
    assert result.returncode == 1
    assert "The cycle through 'branch', 'back' is deadlocked" in result.stderr
