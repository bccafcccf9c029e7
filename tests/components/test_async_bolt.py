import asyncio
import subprocess
import sys
from contextlib import suppress

import pytest

from pyshell import AsyncBolt, BatchingBolt, Bolt, FailTuple, UsageError
from pyshell.testing import BoltHarness
from tests.support.pipes import HEARTBEAT, Piped, tuple_frame


class Echo(AsyncBolt):
    """Emits each input's name, once that of the input it comes `after` is out."""

    outputs = ["name"]

    def __init__(self, **settings):
        vars(self).update(settings)
        self.done, self.running, self.most_running = set(), 0, 0

    async def process(self, tup):
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            await asyncio.sleep(0.05)
            while tup["after"] and tup["after"] not in self.done:
                await asyncio.sleep(0.001)
            self.emit([tup["name"]])
            self.done.add(tup["name"])
        finally:
            self.running -= 1


def start(bolt, **options):
    return BoltHarness(bolt, ["name", "after"], **options)


def running(process, **settings):
    return type("It", (AsyncBolt,), {"outputs": ["name"], "process": process, **settings})()


def test_tasks_that_end_out_of_order_each_anchor_to_and_ack_their_own_input():
    with start(Echo()) as bolt:
        inputs = [bolt.feed(values) for values in (["a", "b"], ["b", "c"], ["c", None])]
        bolt.wait_until_settled()
        assert [(emit.values, emit.anchors) for emit in bolt.emits] == [
            ([tup["name"]], [tup]) for tup in reversed(inputs)
        ]
        assert bolt.acked == inputs[::-1]


def test_no_more_tasks_run_than_the_cap():
    with start(Echo(concurrency=3)) as bolt:
        for values in (["a", "c"], ["b", "c"], *([name, None] for name in "cdefghi")):
            bolt.feed(values)
        bolt.wait_until_settled()
        assert (bolt.component.most_running, len(bolt.acked)) == (3, 9)


def test_subtasks_and_threads_share_their_tasks_anchor():
    async def process(self, tup):
        async def part():
            self.emit(["task"], need_task_ids=True)

        await asyncio.gather(part(), asyncio.to_thread(self.emit, ["thread"]))

    with start(running(process)) as bolt:
        tup = bolt.feed(["a", None])
        bolt.wait_until_settled()
        assert [emit.anchors for emit in bolt.emits] == [[tup], [tup]]


def test_a_task_past_its_timeout_is_failed_and_frees_its_place():
    async def process(self, tup):
        with suppress(asyncio.CancelledError):
            if tup["after"]:
                await asyncio.Event().wait()

    with start(running(process, timeout=0.2, concurrency=1), reraise=False) as bolt:
        stuck, quick = bolt.feed(["a", "never"]), bolt.feed(["b", None])
        bolt.wait_until_settled()
        assert (bolt.failed, bolt.acked) == ([stuck], [quick])
        assert "Cancelled after 0.2 s (It.timeout)" in bolt.errors[0]


@pytest.mark.parametrize(
    ("error", "reports"), [(ValueError, 1), (TimeoutError, 1), (asyncio.CancelledError, 1), (FailTuple, 0)]
)
def test_an_exception_fails_that_input_alone(error, reports):
    async def process(self, tup):
        if tup["name"] == "bad":
            raise error

    with start(running(process), reraise=False) as bolt:
        bad, good = bolt.feed(["bad", None]), bolt.feed(["good", None])
        bolt.wait_until_settled()
        assert (bolt.failed, bolt.acked, len(bolt.errors)) == ([bad], [good], reports)


def test_a_tasks_exception_reaches_the_test():
    async def process(self, tup):
        raise ValueError("no good")

    with pytest.raises(ValueError, match="no good"), start(running(process)) as bolt:
        bolt.feed(["a", None])
        bolt.wait_until_settled()


def test_every_handler_runs_on_the_one_event_loop_and_closing_acks_nothing_unfinished():
    loops = []

    class Everything(AsyncBolt):
        def initialize(self, conf, context):
            loops.append(asyncio.get_running_loop())

        async def process(self, tup):
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
            loops.append(asyncio.get_running_loop())

        async def process_tick(self, tup):
            loops.append(asyncio.get_running_loop())

        async def close(self):
            await asyncio.sleep(0)
            loops.append(asyncio.get_running_loop())

    with start(Everything()) as bolt:
        bolt.feed(["a", None])
        bolt.tick()
        bolt.wait_until(lambda: len(loops) == 2)
    assert (len(loops), len(set(loops)), bolt.acked) == (4, 1, [])


@pytest.mark.parametrize("settings", [{"concurrency": 0}, {"concurrency": None}, {"timeout": -1}])
def test_a_bad_setting_is_refused_by_name(settings):
    with pytest.raises(UsageError, match=f"Echo.{next(iter(settings))} must be"):
        start(Echo(**settings))


@pytest.mark.parametrize(("base", "hook"), [(Bolt, "process"), (BatchingBolt, "process_batch")])
def test_an_async_hook_that_nobody_would_await_is_refused(base, hook):
    with pytest.raises(UsageError, match=f"It.{hook} is `async def`"):
        start(type("It", (base,), {hook: Echo.process})())


def test_a_full_cap_takes_no_more_input_and_keeps_the_heartbeat(tmp_path):
    source = """
        import asyncio
        class It(AsyncBolt):
            concurrency = 2
            async def process(self, tup):
                self.emit([tup["x"]])
                while not os.path.exists("go"):
                    await asyncio.sleep(0.01)
    """
    it = Piped(tmp_path, source, conf={"topology.subprocess.timeout.secs": 2})
    try:
        it.send(*(tuple_frame(number, number) for number in range(4)), HEARTBEAT)
        while len(it.all("emit", "tuple")) < 2:
            it.read()
        for _ in range(2):
            it.until("log", msg="pyshell: still working")
        assert it.all("emit", "tuple") == [[0], [1]] and not it.all("sync", "command")
        (tmp_path / "go").touch()
        while len(it.all("ack", "id")) < 4:
            it.read()
        assert it.finish() == 0
    finally:
        it.close()


@pytest.mark.parametrize("ending", ["raise ValueError('no good')", "sys.exit('no good')"])
def test_what_ends_a_plain_bolts_process_ends_this_one(tmp_path, ending):
    source = f"class It(AsyncBolt):\n exit_on_exception = True\n async def process(self, tup): {ending}"
    it = Piped(tmp_path, source)
    try:
        it.send(tuple_frame(1, "a"))
        with suppress(BrokenPipeError):
            while not it.all("error", "msg"):
                it.send(HEARTBEAT)
                it.read()
        assert it.wait() == 1 and "no good" in it.all("error", "msg")[0]
    finally:
        it.close()


def test_importing_the_library_loads_neither_asyncio_nor_a_brokers_client():
    script = "import sys, pyshell.sources; print(*{'asyncio', 'confluent_kafka', 'pika'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], stdin=subprocess.DEVNULL).split() == []
