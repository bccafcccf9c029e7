"""Against a real broker: in the test kit, and on real Storm."""

import json
import re
import time
from collections import Counter

import pytest
from confluent_kafka import Producer

from pyshell.sources import KafkaSpout
from pyshell.testing import SpoutHarness
from tests.sources.runs import EXAMPLES, MESSAGES, check_nothing_is_lost, running
from tests.support import wait_until

pytestmark = pytest.mark.long

QUICK = {"auto.commit.interval.ms": 100, "heartbeat.interval.ms": 200, "fetch.wait.max.ms": 50}


def start(kafka, topic, reraise=True, client_config=QUICK, **settings):
    spout = KafkaSpout(kafka.servers, topic, group=topic, client_config=client_config)
    vars(spout).update(settings)
    return SpoutHarness(spout, reraise=reraise)


def first(spout, count):
    spout.wait_until(lambda: len(spout.emits) >= count, 60)
    assert len(spout.emits) == count
    return spout.emits


def wait_for_offsets(kafka, topic, offsets):
    wait_until(lambda: kafka.committed(topic, topic) == offsets, 60, f"the offsets {offsets}")


def test_each_partition_commits_only_its_unbroken_run_of_settled_offsets(kafka):
    topic = kafka.topic(partitions=2)
    kafka.publish(topic, "abcdefgh")
    with start(kafka, topic, backoff=0) as spout:
        emits = {emit.values[0]: emit for emit in first(spout, 8)}
        assert emits["d"].tup_id == (topic, 1, 1)
        spout.ack(*(emits[letter] for letter in "aegbdfh"))
        spout.fail(emits["c"])
        wait_for_offsets(kafka, topic, [1, 4])
        (replay,) = spout.next()
        spout.ack(replay)
    wait_for_offsets(kafka, topic, [4, 4])


def test_gaps_from_transactions_and_tombstones_hold_nothing_up(kafka):
    topic = kafka.topic()
    producer = Producer(kafka.config(**{"transactional.id": topic}))
    producer.init_transactions(60)
    for value in ("kept", "aborted", None):
        producer.begin_transaction()
        producer.produce(topic, value, key="key")
        producer.flush(60)
        (producer.abort_transaction if value == "aborted" else producer.commit_transaction)(60)
    with start(kafka, topic) as spout:
        spout.ack(*first(spout, 2))
        assert spout.values() == [["kept"], [None]]
        wait_for_offsets(kafka, topic, [6])


def test_every_record_that_cannot_be_decoded_is_reported_and_then_passed(kafka):
    topic = kafka.topic()
    kafka.publish(topic, [b"\xff"] * 20 + ["good"])
    with start(kafka, topic, reraise=False) as spout:
        spout.ack(*first(spout, 1))
        reports = spout.errors + [text for level, text in spout.logs if level == "error"]
        offsets = re.findall(r"Gave up on message .*, (\d+)\) .*cannot decode.*b'\\xff'", "\n".join(reports))
        assert sorted(map(int, offsets)) == list(range(20))
    wait_for_offsets(kafka, topic, [21])


def test_a_spout_that_ends_on_a_bad_record_does_not_pass_it(kafka):
    topic = kafka.topic()
    kafka.publish(topic, [b"\xff", "good"])
    with start(kafka, topic, reraise=False, exit_on_exception=True) as spout, pytest.raises(UnicodeError):
        first(spout, 1)
    wait_for_offsets(kafka, topic, [0])


def test_an_offset_waits_for_its_dead_letter(kafka):
    topic = kafka.topic()
    kafka.publish(topic, ["poison"])
    with start(kafka, topic, max_fails=0, dead_letter_stream="dead") as spout:
        spout.fail(*first(spout, 1))
        time.sleep(1)
        assert spout.values("dead") == [["poison"]]
        wait_for_offsets(kafka, topic, [0])
        spout.ack(*spout.pending)
        wait_for_offsets(kafka, topic, [1])


def test_large_records_are_not_read_far_ahead_of_what_is_in_flight(kafka):
    topic = kafka.topic()
    kafka.publish(topic, ["x" * 1000] * 100)
    with start(kafka, topic, max_pending_bytes=5000) as spout:
        wait_until(lambda: len(spout.component.unacked_tuples) >= 5, 60, "the first records")
        time.sleep(0.5)
        assert len(spout.component.unacked_tuples) == 5


@pytest.mark.parametrize("reason", ["max_pending", "deactivate"])
def test_a_pause_longer_than_the_poll_interval_keeps_the_spout_in_its_group(kafka, reason):
    topic = kafka.topic()
    kafka.publish(topic, "ab")
    impatient = {**QUICK, "session.timeout.ms": 4000, "max.poll.interval.ms": 4000}
    most = 2 if reason == "max_pending" else 100
    with start(kafka, topic, client_config=impatient, max_pending=most) as spout:
        emits = first(spout, 2)
        if reason == "deactivate":
            spout.deactivate()
            time.sleep(0.5)
        kafka.publish(topic, "cd")
        time.sleep(6)
        assert len(spout.component.unacked_tuples) == 2
        spout.activate()
        spout.ack(*emits)
        first(spout, 4)
        # A member that was thrown out would have read the first two again.
        assert spout.values() == [["a"], ["b"], ["c"], ["d"]]
        wait_for_offsets(kafka, topic, [2])


@pytest.mark.parametrize(
    "client_config",
    [QUICK, {**QUICK, "partition.assignment.strategy": "cooperative-sticky"}, {"group.protocol": "consumer"}],
    ids=["eager", "cooperative", "consumer"],
)
def test_a_late_ack_or_fail_for_a_lost_partition_moves_nothing(kafka, client_config):
    topic = kafka.topic(partitions=2)
    kafka.publish(topic, "abcd")
    with start(kafka, topic, client_config=client_config, backoff=0) as old:
        emits = first(old, 4)
        with start(kafka, topic, client_config=client_config) as new:
            taken_over = [emit.tup_id for emit in first(new, 2)]
            acked, failed = [emit for emit in emits if emit.tup_id in taken_over]
            old.ack(acked)
            old.fail(failed)
            time.sleep(1.5)
            assert not [emit for emit in old.next() if emit.tup_id in taken_over]
            assert max(kafka.committed(topic, topic)) <= 0
            new.ack(*new.pending)
            old.drain()
            wait_for_offsets(kafka, topic, [2, 2])


@pytest.mark.storm
def test_the_top_urls_example_counts_every_click(kafka):
    topic, clicks = kafka.topic(partitions=2), {"/a": 1500, "/b": 900, "/c": 600}
    kafka.publish(
        topic, [json.dumps({"url": url}) for url in Counter(clicks).elements()] + ["not JSON", None]
    )
    with running(EXAMPLES / "top-urls/topology.py", kafka.servers, topic, "--seconds=2") as run:
        run.wait(lambda: kafka.committed(topic, "top-urls") == [1501, 1501], "every offset")
    counted = Counter()
    for count, url in re.findall(r'(\d+) "(/\w)"', run.stdout):
        counted[url] += int(count)
    assert counted == clicks
    assert "not JSON" in run.stderr


@pytest.mark.storm
def test_failures_a_killed_spout_and_a_broker_restart_lose_nothing(kafka, tmp_path):
    topic = kafka.topic(partitions=4)
    check_nothing_is_lost(
        tmp_path, kafka, kafka.servers, topic, lambda: kafka.committed(topic, "faults") == [MESSAGES // 4] * 4
    )
