"""Hangs, errors and the end of a process are all seen."""

import subprocess

import pytest

from tests.runtime.test_liveness import is_running
from tests.support import wait_until
from tests.support.pipes import HEARTBEAT, tuple_frame

STALLS_SOON = {"pyshell.stall.limit.secs": 1}


def test_a_blocked_event_loop_meets_the_stall_limit_below_the_cap(piped):
    bolt = piped("class It(AsyncBolt):\n async def process(self, tup): time.sleep(600)", conf=STALLS_SOON)
    bolt.send(tuple_frame(1, 0), HEARTBEAT)
    assert bolt.wait() == 1
    assert "pyshell.stall.limit.secs" in bolt.all("error", "msg")[0]


def test_a_task_that_awaits_for_longer_than_the_stall_limit_is_no_stall(piped):
    source = "import asyncio\nclass It(AsyncBolt):\n async def process(self, tup): await asyncio.sleep(2)"
    bolt = piped(source, conf=STALLS_SOON)
    bolt.send(tuple_frame(1, 0))
    assert bolt.until("ack")["id"] == "1"


def test_backpressure_is_no_stall_for_an_event_loop(piped):
    source = """
        class It(AsyncBolt):
            async def process(self, tup):
                for _ in range(2):
                    self.emit(["x" * 10**6])
                    time.sleep(0.3)
        """
    bolt = piped(source, conf={"pyshell.stall.limit.secs": 2})
    bolt.send(tuple_frame(1, 0))
    with pytest.raises(subprocess.TimeoutExpired):
        bolt.process.wait(3)
    assert bolt.until("ack")["id"] == "1"


@pytest.mark.parametrize(("features", "failed"), [(["restart", "redelivery"], []), ([], ["1"])])
def test_an_exception_that_ends_the_process_leaves_its_input_to_a_host_that_can_blame_it(
    piped, features, failed
):
    bolt = piped(
        "class It(Bolt):\n exit_on_exception = True\n def process(self, tup): 1 / 0", features=features
    )
    bolt.send(tuple_frame(1, 0))
    assert (bolt.wait(), bolt.all("fail", "id")) == (1, failed)


@pytest.mark.parametrize("fatal", [False, True])
def test_a_handlers_exception_reaches_logging_once_and_storm_once(piped, tmp_path, fatal):
    bolt = piped(
        f"""
        import logging
        class It(Bolt):
            exit_on_exception = {fatal}
            def initialize(self, conf, context): logging.getLogger().addHandler(logging.FileHandler("log"))
            def process(self, tup): 1 / 0
        """
    )
    bolt.send(tuple_frame(1, 0))
    assert bolt.finish() == fatal
    assert (tmp_path / "log").read_text().count("ZeroDivisionError: division") == 1
    assert [frame["command"] for frame in bolt.seen if "ZeroDivision" in frame.get("msg", "")] == ["error"]


def test_an_open_pool_neither_hangs_the_exit_nor_leaves_orphans(piped):
    bolt = piped(
        """
        import multiprocessing
        class It(Bolt):
            def initialize(self, conf, context): self.pool = multiprocessing.get_context("fork").Pool(4)
            def process(self, tup): self.emit([[child.pid for child in multiprocessing.active_children()]])
        """
    )
    bolt.send(tuple_frame(1, 0))
    (workers,) = bolt.until("emit")["tuple"]
    assert len(workers) == 4 and bolt.finish() == 0
    wait_until(lambda: not any(map(is_running, workers)), 10, "the pool's workers to end")


def test_close_processes_every_batch_though_the_host_has_gone(piped, tmp_path):
    bolt = piped(
        """
        class It(BatchingBolt):
            secs_between_batches = 20
            def group_key(self, tup): return tup["x"]
            def process_batch(self, key, tups):
                self.emit([key])
                time.sleep(0.02)
                print(key, file=open("saved", "a", buffering=1))
            def close(self): self.process_batches()
        """
    )
    bolt.send(*(tuple_frame(key, key) for key in "abc"), HEARTBEAT)
    bolt.until("sync")
    bolt.process.stdout.close()
    bolt.process.stdin.close()
    assert bolt.process.wait(30) == 0
    assert (tmp_path / "saved").read_text().split() == ["a", "b", "c"]
