import heapq
import threading
import uuid

import pytest

from pyshell import Backoff, ReliableSpout, SourceSpout, Spout, Stream, UsageError
from pyshell.testing import SpoutHarness


class Quiet(ReliableSpout):
    """Emits only what the test tells it to."""

    outputs = ["x", Stream(["x"], "chosen", direct=True)]

    def __init__(self, **settings):
        vars(self).update(settings)
        self.heard = []

    def next_tuple(self):
        pass

    def ack(self, tup_id):
        self.heard.append(("ack", tup_id))

    def on_fail(self, message):
        self.heard.append(("fail", message.id, message.values, message.attempts))

    def on_give_up(self, message):
        self.heard.append(("give up", message.id))


class Endless(Quiet):
    def next_tuple(self):
        self.emit([0])


def with_one_message(options=(), **settings):
    spout = SpoutHarness(Quiet(**settings), **dict(options))
    spout.component.emit(["value"], tup_id="id")
    return spout


def fail_and_wait(spout, times=1):
    for _ in range(times):
        spout.fail(*spout.pending)
        spout.advance(1)
        spout.next()


def test_a_replay_is_a_snapshot_on_the_same_stream_and_task():
    spout = SpoutHarness(Quiet())
    (task,) = [t for t in map(int, spout.component.context["task->component"]) if is_direct(spout, t)]
    values = [[1]]
    spout.component.emit(values, stream="chosen", direct_task=task)
    values[0].append(2)
    fail_and_wait(spout)
    assert [(e.values, e.stream, e.direct_task) for e in spout.emits] == [([[1]], "chosen", task)] * 2


def is_direct(spout, task):
    (name,) = spout.component.context["stream->target->grouping"]["chosen"]
    return task in spout.component.context.tasks(name)


def test_the_wait_doubles_up_to_its_cap_and_it_never_gives_up():
    spout = with_one_message(backoff=Backoff(1, cap=8, jitter=0))
    for wait in (1, 2, 4, 8, 8, 8):
        spout.fail(*spout.pending)
        spout.advance(wait - 0.125)
        assert spout.next() == [] and spout.pending == []
        spout.advance(0.125)
        spout.next()
        assert len(spout.pending) == 1


def test_waits_are_spread_start_within_a_second_and_never_overflow():
    firsts = {Backoff().delay(1) for _ in range(50)}
    assert len(firsts) == 50 and all(0.05 <= wait <= 0.1 for wait in firsts)
    assert 15 <= Backoff().delay(10**6) <= 30


def test_giving_up_reports_the_values_and_is_no_ack():
    spout = with_one_message(max_fails=1)
    fail_and_wait(spout, 2)
    fails = [("fail", "id", ["value"], attempt) for attempt in (1, 2)]
    assert spout.component.heard == [*fails, ("give up", "id")]
    assert "['value']" in spout.errors[0] and not spout.component.unacked_tuples


def test_no_given_up_message_is_lost_to_the_error_throttle():
    spout = SpoutHarness(Quiet(max_fails=0))
    for number in range(20):
        spout.component.emit([f"value {number}."])
    spout.fail(*spout.pending)
    reports = " ".join([*spout.errors, *(text for _, text in spout.logs)])
    assert all(f"value {number}." in reports for number in range(20))


def test_a_dead_letter_is_tracked_until_it_is_acked():
    spout = with_one_message(max_fails=0, dead_letter_stream="dead")
    fail_and_wait(spout, 3)
    assert spout.values("dead") == [["value"]] * 3
    spout.ack(*spout.pending)
    assert [event[0] for event in spout.component.heard] == ["fail", "give up"]
    assert not spout.component.unacked_tuples


def test_max_pending_counts_waiting_replays_and_stops_the_source():
    spout = SpoutHarness(Endless(max_pending=3, backoff=Backoff(20, jitter=0)))
    for _ in range(10):
        spout.fail(*spout.next())
    assert len(spout.emits) == len(spout.component.unacked_tuples) == 3


def test_max_pending_holds_a_generator_back():
    class Numbers(SourceSpout):
        outputs = ["x"]
        max_pending = 5
        produced = 0

        def source(self):
            for self.produced in range(1, 101):
                yield [self.produced]

    spout = SpoutHarness(Numbers())
    spout.next(), spout.next()
    assert (len(spout.emits), spout.component.produced, spout.component.finished) == (5, 6, False)
    spout.drain()
    assert spout.values() == [[number] for number in range(1, 101)] and spout.component.finished


def test_a_bad_row_is_reported_and_the_source_goes_on():
    class Rows(SourceSpout):
        outputs = ["x"]

        def source(self):
            yield from ([1], *([b"raw %d" % number] for number in range(20)), [3])

    spout = SpoutHarness(Rows(), reraise=False)
    spout.drain()
    reports = " ".join([*spout.errors, *(text for _, text in spout.logs)])
    assert spout.values() == [[1], [3]] and all(f"b'raw {number}'" in reports for number in range(20))


def test_a_source_reads_fewer_large_rows_ahead():
    class Large(SourceSpout):
        outputs = ["x"]

        def source(self):
            while True:
                yield ["x" * 2**23]

    assert len(SpoutHarness(Large()).component.unacked_tuples) == 8


def test_a_handler_can_wait_for_threads_that_emit():
    class Pooled(Quiet):
        def activate(self):
            worker = threading.Thread(
                target=lambda: [self.emit([number]) for number in range(1500)], daemon=True
            )
            worker.start()
            worker.join(20)
            assert not worker.is_alive()

    assert len(SpoutHarness(Pooled()).drain()) == 1500


def test_replaying_by_hand_as_well_is_warned_of():
    spout = with_one_message(fail=lambda tup_id: spout.component.emit(["value"], tup_id=tup_id))
    spout.fail(*spout.pending)
    assert "every fail doubles it" in spout.logs[0][1]


def test_a_fail_that_is_probably_a_timeout_says_so():
    spout = with_one_message()
    fail_and_wait(spout)
    assert spout.logs == []
    spout.advance(60)
    assert "probably timed out" in spout.logs[0][1]


@pytest.mark.parametrize("base", [Spout, ReliableSpout])
def test_any_id_comes_back_as_it_went_in_even_when_reused(base):
    ids, acked = [(3, 17), uuid.uuid4(), 0, "", 2**80, (3, 17)], []
    members = {"outputs": ["x"], "ack": lambda self, tup_id: acked.append(tup_id)}
    spout = SpoutHarness(type("It", (base,), members)())
    for each in ids:
        spout.component.emit([1], tup_id=each)
    spout.ack(*spout.pending)
    assert all(back is sent for back, sent in zip(acked, ids, strict=True))


def test_a_hook_that_raises_loses_no_message():
    spout = with_one_message({"reraise": False}, fail=lambda tup_id: 1 / 0, on_fail=lambda message: 1 / 0)
    fail_and_wait(spout)
    assert len(spout.pending) == 1 and len(spout.errors) == 2


def test_with_zero_ackers_all_is_acked_at_once_with_one_warning():
    spout = SpoutHarness(Endless(), config={"topology.acker.executors": 0})
    spout.next(), spout.next()
    assert [event for event, _ in spout.component.heard] == ["ack", "ack"]
    assert not spout.component.unacked_tuples and len(spout.logs) == 1


@pytest.mark.parametrize(
    "settings", [{"max_pending": 0}, {"max_fails": -1}, {"backoff": "1s"}, {"backoff": -1}], ids=str
)
def test_a_bad_setting_is_refused_at_the_start(settings):
    with pytest.raises(UsageError, match=f"(?i){next(iter(settings))}"):
        SpoutHarness(Quiet(**settings))


class Flood(Quiet):
    def next_tuple(self):
        for _ in range(1000):
            self.emit([0])


def simulate(seconds_per_tuple, seconds, delay=0.0, floor=1):
    """A queue before one bolt, and a fixed delay after it. Stale copies take their turn like the rest."""
    spout = SpoutHarness(Flood(), config={"topology.max.spout.pending": 1000, "pyshell.min.pending": floor})
    done, bolt_free_at, queued, acked, most = [], 0.0, 0, 0, 0
    while spout.now < seconds:
        spout.next()
        for emit in spout.emits[queued:]:
            bolt_free_at = max(bolt_free_at, spout.now) + seconds_per_tuple(spout.now)
            heapq.heappush(done, (bolt_free_at + delay, queued := queued + 1, emit))
        pending = {id(emit) for emit in spout.pending}
        most = max(most, len(pending))
        spout.advance(1)
        pending = {id(emit) for emit in spout.pending}
        finished = []
        while done and done[0][0] <= spout.now:
            finished.append(heapq.heappop(done)[2])
        in_time = [emit for emit in finished if id(emit) in pending]
        spout.ack(*in_time)
        acked += len(in_time)
    return acked, sum(event[0] == "fail" for event in spout.component.heard), most


@pytest.mark.parametrize("seconds_per_tuple", [0.1, 0.9])
def test_a_slow_bolt_is_kept_busy_and_nothing_times_out(seconds_per_tuple):
    acked, timeouts, _ = simulate(lambda now: seconds_per_tuple, 200)
    assert timeouts == 0 and acked > 0.95 * 200 / seconds_per_tuple


def test_a_bolt_that_turns_slow_recovers_after_one_round_of_timeouts():
    _, timeouts, most = simulate(lambda now: 0.001 if now < 8 else 0.1, 400)
    assert most == 1000 and 0 < timeouts < 1000


def test_a_long_fixed_latency_does_not_close_the_window():
    assert simulate(lambda now: 0.0001, 150, delay=20)[1:] == (0, 1000)


def test_a_floor_that_floods_a_slow_bolt_gives_way():
    acked, timeouts, _ = simulate(lambda now: 0.1, 400, floor=2**31 - 1)
    assert acked > 2500 and timeouts < 1500
