"""Nothing that user code writes can corrupt or block the protocol."""

import subprocess
import sys

from tests.support.pipes import HEARTBEAT, tuple_frame


def test_the_pid_file_is_made_and_heartbeats_are_answered(piped, tmp_path):
    bolt = piped("class It(Bolt): pass")
    bolt.send(HEARTBEAT)
    assert bolt.read() == {"command": "sync"}
    assert (tmp_path / str(bolt.process.pid)).exists()
    assert bolt.finish() == 0


def test_every_kind_of_output_goes_to_the_log(piped):
    bolt = piped(r"""
        import ctypes, multiprocessing, subprocess
        print("at import", flush=True)
        class It(Bolt):
            def process(self, tup):
                print("end")
                print("中文 \ud800", file=sys.stderr)
                os.write(1, b"descriptor 1 \xff\n")
                os.write(2, b"descriptor 2\n")
                ctypes.PyDLL(None).write(1, b"from C\n", 7)
                subprocess.run(["sh", "-c", "echo child; cat"])
                forked = multiprocessing.context.ForkProcess(target=self.logger.warning, args=["fork"])
                forked.start()
                forked.join()
                self.emit([sys.stdin.read()])
            def close(self):
                print("no newline", end="")
    """)
    bolt.send(tuple_frame(1, "a"))
    bolt.until("ack")
    assert bolt.finish() == 0
    assert bolt.all("emit", "tuple") == [[""]]
    expected = ["at import", "end", r"中文 \ud800", r"descriptor 1 \xff", "descriptor 2", "from C", "child"]
    assert {*expected, "pyshell.component.it: fork", "no newline"} <= set(bolt.all("log", "msg"))


def test_a_flood_on_stderr_does_not_block_although_the_host_never_reads_it(piped):
    spout = piped("""
        class It(Spout):
            def next_tuple(self):
                sys.stderr.write("x" * 3_000_000)
                self.emit([1])
    """)
    assert len(spout.turn("next")) == 1
    spout.finish()
    assert sum(map(len, spout.all("log", "msg"))) == 3_000_000


def test_all_that_close_prints_is_logged_line_by_line(piped):
    bolt = piped(r"""
        class It(Bolt):
            def close(self):
                print("".join(f"{n} 风暴\r\n\n" for n in range(20_000)), end="")
    """)
    assert bolt.finish() == 0
    assert bolt.all("log", "msg") == [line for n in range(20_000) for line in (f"{n} 风暴", "")]


def test_logging_keeps_its_level(piped):
    bolt = piped("""
        import logging
        class It(Bolt):
            def initialize(self, conf, context):
                log = logging.getLogger("app")
                log.debug("hidden"), log.info("i"), log.warning("w"), log.critical("c")
                self.log("d", level="debug")
    """)
    bolt.finish()
    logs = list(zip(bolt.all("log", "msg"), bolt.all("log", "level"), strict=True))
    assert logs == [("app: i", 2), ("app: w", 3), ("app: c", 4), ("d", 1)]


def test_a_ten_megabyte_tuple_is_ordinary(piped):
    bolt = piped("""
        class It(Bolt):
            def process(self, tup): self.emit([tup["x"]])
    """)
    text = "文x" * 2_500_000
    bolt.send(tuple_frame(1, text))
    assert bolt.until("emit")["tuple"] == [text]


def test_no_frame_waits_behind_a_slow_handler(piped):
    bolt = piped("""
        class It(Bolt):
            def process(self, tup):
                time.sleep(0.1)
                self.emit([tup["x"]])
                time.sleep(tup["x"])
    """)
    bolt.send(tuple_frame(1, 0), tuple_frame(2, 600))
    bolt.until("ack", id="1")
    assert bolt.until("emit")["tuple"] == [600]


def test_a_host_that_stops_reading_holds_the_handler_back(piped, tmp_path):
    bolt = piped("""
        class It(Bolt):
            def process(self, tup):
                for number in range(3_000_000):
                    self.emit([number])
                open("ran ahead", "w")
    """)
    bolt.send(tuple_frame(1, 0))
    assert bolt.until("emit")["tuple"] == [0]
    bolt.process.stdin.close()
    bolt.process.stdout.close()
    bolt.process.wait(30)
    assert not (tmp_path / "ran ahead").exists()


def test_task_ids_find_their_emit_behind_further_input(piped):
    bolt = piped("""
        class It(Bolt):
            def process(self, tup):
                if tup.id == "0":
                    self.log(self.emit([1], need_task_ids=True))
                    self.log(self.emit([1], stream="direct", direct_task=5, need_task_ids=True))
    """)
    bolt.send(tuple_frame(0, ""))
    assert bolt.until("emit").get("need_task_ids", True)
    # Enough for the backlog to go to disk.
    bolt.send(*(tuple_frame(number, "x" * 100_000) for number in range(1, 100)), [3])
    bolt.until("ack", id="99")
    assert bolt.all("log", "msg") == ["[3]", "[5]"]
    assert bolt.all("ack", "id") == [str(number) for number in range(100)]


def test_other_threads_get_their_own_task_ids(piped):
    bolt = piped("""
        from concurrent.futures import ThreadPoolExecutor
        class It(Bolt):
            auto_ack = False
            pool = ThreadPoolExecutor(4)
            def process(self, tup): self.pool.submit(self.work, tup)
            def work(self, tup):
                ids = self.emit([tup["x"]], anchors=[tup], need_task_ids=True)
                (self.ack if ids == [tup["x"]] else self.fail)(tup)
    """)
    bolt.send(*(tuple_frame(number, number) for number in range(50)))
    for _ in range(50):
        bolt.send(bolt.until("emit")["tuple"])
    while len(bolt.all("ack", "id")) + len(bolt.all("fail", "id")) < 50:
        bolt.read()
    assert bolt.all("fail", "id") == []


def test_racing_threads_never_settle_twice_or_anchor_late(piped):
    bolt = piped("""
        import threading
        sys.setswitchinterval(1e-6)
        class It(Bolt):
            current = "none"
            def initialize(self, conf, context):
                for settle in (self.ack, self.fail):
                    threading.Thread(target=self.interfere, args=[settle], daemon=True).start()
            def interfere(self, settle):
                while True:
                    try:
                        self.emit([0], anchors=[self.current])
                        settle(self.current)
                    except UsageError:
                        time.sleep(0)
            def process(self, tup):
                self.current = tup
                try:
                    while True: self.emit([1])
                except UsageError:
                    pass
    """)
    bolt.send(*(tuple_frame(number, 0) for number in range(200)))
    unsettled = {str(number) for number in range(200)}
    while unsettled:
        frame = bolt.read()
        if frame["command"] == "emit":
            assert set(frame["anchors"]) <= unsettled
        else:
            unsettled.remove(frame["id"])


def test_importing_pyshell_leaves_an_ordinary_pipeline_alone():
    script = "import sys, pyshell; print(sys.stdin.read())"
    result = subprocess.run([sys.executable, "-c", script], input=b'{"conf": 1}', capture_output=True)
    assert result.stdout == b'{"conf": 1}\n'


def test_an_emit_from_a_forked_child_raises(piped):
    bolt = piped("""
        from multiprocessing.context import ForkProcess
        class It(Bolt):
            def process(self, tup):
                child = ForkProcess(target=lambda: (self.log("from the child"), self.emit([1])))
                child.start()
                child.join()
                self.emit([child.exitcode])
    """)
    bolt.send(tuple_frame(1, 0))
    assert bolt.until("emit")["tuple"] == [1]
    bolt.finish()
    log = "\n".join(bolt.all("log", "msg"))
    assert "from the child" in log and "return the value to its parent" in log
