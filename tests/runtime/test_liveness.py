"""Slow is not dead, stuck is, and the end is orderly."""

import os
import signal
from pathlib import Path

import pytest

from tests.support import wait_until
from tests.support.pipes import HEARTBEAT, handshake, tuple_frame

IMPATIENT = {"topology.subprocess.timeout.secs": 1}

HANGS_THEN_CLOSES = """
    import subprocess
    class It(Bolt):
        def process(self, tup):
            try:
                self.emit([subprocess.Popen(["sleep", "600"]).pid])
                time.sleep(600)
            except BaseException:
                pass
        def close(self):
            print("closing")
            open("closed", "w")
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(
    ("base", "handler"), [("Bolt", "initialize"), ("Bolt", "process"), ("Spout", "next_tuple")]
)
def test_a_slow_handler_keeps_the_heartbeat_without_ending_a_turn(piped, base, handler):
    component = piped(f"class It({base}):\n def {handler}(self, *args): time.sleep(600)", conf=IMPATIENT)
    component.send(tuple_frame(1, 0) if base == "Bolt" else {"command": "next", "id": ""})
    assert [(frame["command"], frame["level"]) for frame in (component.read(), component.read())] == [
        ("log", 0)
    ] * 2


def test_a_hang_reports_every_stack_and_exits(piped):
    bolt = piped(
        """
        import threading
        def bystander(): time.sleep(600)
        class It(Bolt):
            def process(self, tup):
                threading.Thread(target=bystander).start()
                threading.Event().wait()
        """,
        conf={"pyshell.stall.limit.secs": 1},
    )
    bolt.send(tuple_frame(1, 0))
    assert bolt.wait() == 1
    (report,) = bolt.all("error", "msg")
    assert all(part in report for part in ("pyshell.stall.limit.secs", "in process", "in bystander"))
    assert bolt.all("ack", "id") == []


def test_waiting_for_input_is_no_stall(piped):
    bolt = piped("class It(Bolt): pass", conf={"pyshell.stall.limit.secs": 0.5})
    with pytest.raises(Exception, match="timed out"):
        bolt.process.wait(1.5)
    bolt.send(HEARTBEAT)
    assert bolt.read() == {"command": "sync"}


def test_c_code_that_holds_the_gil_is_located_on_stderr(piped):
    bolt = piped(
        """
        import ctypes
        class It(Bolt):
            def process(self, tup): ctypes.PyDLL(None).sleep(4); os._exit(0)
        """,
        conf=IMPATIENT,
    )
    bolt.send(HEARTBEAT)
    bolt.until("sync")
    bolt.send(tuple_frame(1, 0))
    assert b"in process" in bolt.process.stderr.read()


@pytest.mark.parametrize(
    ("source", "start"),
    [
        ("class It(Spout):\n def initialize(self, *args): raise OSError('no database')", "It().run()"),
        (
            "def load(name): raise OSError('no database')",
            "import pyshell.runtime.process as p; p.serve(load)",
        ),
    ],
)
def test_a_start_up_failure_shows_its_traceback(piped, source, start):
    component = piped(source, start=start)
    assert component.wait() == 1
    (report,) = component.all("error", "msg")
    assert "Traceback" in report and "OSError: no database" in report


@pytest.mark.parametrize("end", ["EOF", "SIGTERM", "host died"])
def test_the_end_runs_close_acks_no_unfinished_work_and_leaves_no_orphan(piped, tmp_path, end):
    bolt = piped(HANGS_THEN_CLOSES, features=["stderr"])
    bolt.send(tuple_frame(1, 0), tuple_frame(2, 0))
    (grandchild,) = bolt.until("emit")["tuple"]
    if end == "SIGTERM":
        os.kill(bolt.process.pid, signal.SIGTERM)
    else:
        bolt.process.stdin.close()
    if end == "host died":
        bolt.process.stdout.close()
        bolt.process.stderr.close()
        assert bolt.process.wait(30) == 0
    else:
        assert bolt.wait() == 0
        assert [frame["command"] for frame in bolt.seen] == ["emit", "log"]
    assert (tmp_path / "closed").exists()
    wait_until(lambda: not is_running(grandchild), 10, "the child process to end")


def test_a_close_that_hangs_is_cut_off_with_its_stack(piped):
    bolt = piped("class It(Bolt):\n def close(self): time.sleep(600)")
    assert bolt.finish() == 1
    assert b"in close" in bolt.process.stderr.read()


@pytest.mark.parametrize("base", ["Bolt", "Spout"])
@pytest.mark.parametrize(
    "garbage", [b"hello\nend\n", b"[1]\nend\n", b'{"command": "dance"}\nend\n', b"hello"]
)
def test_garbage_from_the_host_gives_one_clear_error(piped, base, garbage):
    component = piped(f"class It({base}): pass")
    component.write(garbage)
    assert component.finish() == 1
    (report,) = component.all("error", "msg")
    assert report.startswith("Expected ") and "\n" not in report


def test_a_bad_handshake_gives_one_sentence(piped):
    bolt = piped("class It(Bolt): pass", greet=False)
    bolt.send({"conf": {"password": "secret"}})
    assert bolt.wait() == 1
    assert bolt.process.stderr.read().decode() == (
        "pyshell: no handshake. "
        "Expected a handshake with pidDir, conf and context from Storm, but got ['conf']\n"
    )


def test_a_script_that_fails_on_import_shows_its_traceback_on_stderr(piped, tmp_path):
    bolt = piped("print('loading'); import missing_module", greet=False)
    bolt.send(handshake(tmp_path))
    assert bolt.process.wait(30) == 1
    assert b"No module named 'missing_module'" in bolt.process.stderr.read()


def test_exit_on_exception_fails_the_input_and_ends_the_process(piped):
    bolt = piped("class It(Bolt):\n exit_on_exception = True\n def process(self, tup): 1 / 0")
    bolt.send(tuple_frame(1, 0))
    assert bolt.wait() == 1
    assert bolt.all("fail", "id") == ["1"]
    assert ["ZeroDivisionError" in report for report in bolt.all("error", "msg")] == [True]


def test_a_source_that_raises_ends_the_process_once_its_messages_are_settled(piped):
    spout = piped("class It(SourceSpout):\n def source(self):\n  yield [1]\n  raise OSError('disk gone')")
    with pytest.raises(AssertionError, match="no sync"):
        while True:
            for emit in spout.turn("next"):
                spout.turn("ack" if len(spout.all("emit", "id")) > 1 else "fail", emit["id"])
    assert spout.wait() == 1
    assert spout.all("emit", "tuple") == [[1], [1]]
    assert "OSError: disk gone" in spout.all("error", "msg")[0]


def test_the_worker_side_imports_nothing_heavy(piped):
    bolt = piped("class It(Bolt):\n def initialize(self, *args): self.log(' '.join(sys.modules))")
    loaded = {name.partition(".")[0] for name in bolt.until("log")["msg"].split()}
    assert "ujson" in loaded
    assert not loaded & {"click", "rich", "thriftpy2", "pooch", "yaml", "asyncio", "pika", "confluent_kafka"}


def test_reset_timeout_is_sent_from_inside_process_and_counts_as_progress(piped):
    bolt = piped(
        """
        class It(Bolt):
            def process(self, tup):
                for _ in range(30):
                    time.sleep(0.1)
                    self.reset_timeout(tup)
        """,
        conf={"pyshell.stall.limit.secs": 1.5},
        features=["reset_timeout"],
    )
    bolt.send(tuple_frame(1, 0))
    bolt.until("ack")
    assert bolt.all("reset_timeout", "id") == ["1"] * 30


@pytest.mark.parametrize("end", ["EOF", "SIGTERM"])
def test_the_end_comes_even_to_a_handler_that_waits_in_c(piped, end):
    bolt = piped("""
        import sqlite3
        class It(Bolt):
            def process(self, tup):
                holder, waiter = sqlite3.connect("db"), sqlite3.connect("db", timeout=600)
                holder.execute("begin exclusive")
                self.emit([1])
                waiter.execute("begin exclusive")
    """)
    bolt.send(tuple_frame(1, 0))
    bolt.until("emit")
    bolt.process.stdin.close() if end == "EOF" else bolt.process.terminate()
    bolt.wait()
    assert bolt.all("ack", "id") == []


def test_the_end_of_input_cuts_a_long_backlog_short(piped):
    bolt = piped(
        "class It(Bolt):\n def process(self, tup): time.sleep(0.1)\n def close(self): print('closed')"
    )
    bolt.send(*(tuple_frame(number, 0) for number in range(500)))
    bolt.until("ack")
    assert bolt.finish() == 0
    assert len(bolt.all("ack", "id")) < 500 and bolt.all("log", "msg") == ["closed"]


def test_a_killed_process_takes_its_forked_children_along(piped):
    bolt = piped("""
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context
        class It(Bolt):
            def process(self, tup):
                self.pool = ProcessPoolExecutor(1, get_context("fork"))
                self.emit([self.pool.submit(os.getpid).result()])
    """)
    bolt.send(tuple_frame(1, 0))
    (grandchild,) = bolt.until("emit")["tuple"]
    assert is_running(grandchild)
    bolt.process.kill()
    wait_until(lambda: not is_running(grandchild), 10, "the child process to end")


def test_waiting_for_task_ids_is_no_stall(piped):
    bolt = piped(
        "class It(Bolt):\n def process(self, tup): self.emit([1], need_task_ids=True)",
        conf={"pyshell.stall.limit.secs": 1},
    )
    bolt.send(tuple_frame(1, 0))
    bolt.until("emit")
    with pytest.raises(Exception, match="timed out"):
        bolt.process.wait(2)
    bolt.send([3])
    bolt.until("ack")
