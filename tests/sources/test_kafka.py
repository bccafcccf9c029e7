"""In the test kit, against a stand-in and a real broker; and on real Storm."""

import json
import re
import time
from collections import Counter
from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaException, Producer

from pyshell import Stream, UsageError
from pyshell.sources import KafkaSpout
from pyshell.testing import SpoutHarness
from tests.sources.runs import EXAMPLES, MESSAGES, check_nothing_is_lost, running
from tests.support import wait_until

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


@pytest.mark.long
def test_gaps_from_transactions_and_tombstones_hold_nothing_up(real_kafka):
    topic = real_kafka.topic()
    producer = Producer(real_kafka.config(**{"transactional.id": topic}))
    producer.init_transactions(60)
    for value in ("kept", "aborted", None):
        producer.begin_transaction()
        producer.produce(topic, value, key="key")
        producer.flush(60)
        (producer.abort_transaction if value == "aborted" else producer.commit_transaction)(60)
    with start(real_kafka, topic) as spout:
        spout.ack(*first(spout, 2))
        assert spout.values() == [["kept"], [None]]
        wait_for_offsets(real_kafka, topic, [6])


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
    assert kafka.committed(topic, topic)[0] <= 0


def test_an_offset_waits_for_its_dead_letter(kafka):
    topic = kafka.topic()
    kafka.publish(topic, ["poison"])
    with start(kafka, topic, max_fails=0, dead_letter_stream="dead") as spout:
        spout.fail(*first(spout, 1))
        assert spout.values("dead") == [["poison"]]
        wait_for_offsets(kafka, topic, [0])
        spout.ack(*spout.pending)
        wait_for_offsets(kafka, topic, [1])


def dead_letters(*fields):
    return {"outputs": [fields[0], Stream(fields, "dead")], "dead_letter_stream": "dead"}


def test_a_dead_letter_has_all_that_is_needed_to_drive_it_again(kafka):
    topic, heard = kafka.topic(), []
    kafka.publish(topic, [b"\xff", "poison"], key=b"key", headers=[("trace", b"7")])
    settings = dead_letters("value", "raw", "key", "headers", "message_id", "attempts", "reason")
    with start(kafka, topic, reraise=False, max_fails=0, on_give_up=heard.append, **settings) as spout:
        spout.fail(first(spout, 2)[1])
        undecodable, poison = spout.values("dead")
        assert undecodable[:4] == [b"\xff", b"\xff", b"key", [["trace", b"7"]]]
        assert poison[:2] + poison[5:] == ["poison", b"poison", 1, "failed"]
        assert list(undecodable[4]) == [topic, 0, 0] and "UnicodeDecodeError" in undecodable[6]
        assert [message.values for message in heard] == [[b"\xff"], ["poison"]]
        assert spout.metrics["pyshell.give_ups"] == 2
        spout.ack(*spout.pending)
        wait_for_offsets(kafka, topic, [2])


def test_a_dead_letter_has_base64_where_its_stream_cannot_carry_bytes(kafka):
    topic = kafka.topic()
    kafka.publish(topic, [b"\xff"])
    spout = KafkaSpout(kafka.servers, topic, topic, QUICK)
    spout.dead_letter_stream = "dead"
    with SpoutHarness(spout, reraise=False, stock_hosts=True) as spout:
        assert first(spout, 1)[0].values == ["/w=="]


def test_an_outage_in_decode_is_retried_and_holds_the_offset(kafka):
    topic, registry = kafka.topic(), {b"b": "second"}

    def decode(record):
        if record.value not in registry:
            raise ConnectionError("The registry is away.")
        return [registry[record.value]]

    kafka.publish(topic, "ab")
    with start(kafka, topic, reraise=False, decode=decode, backoff=1) as spout:
        spout.ack(*first(spout, 1))
        spout.wait_until(lambda: spout.advance(1) or len(spout.errors) > 2, 60)
        assert "tries again" in spout.errors[0] and "The registry is away." in spout.errors[0]
        wait_for_offsets(kafka, topic, [0])
        registry[b"a"] = "first"
        spout.advance(30)
        spout.ack(first(spout, 2)[1])
        wait_for_offsets(kafka, topic, [2])
        assert spout.values() == [["second"], ["first"]]
        assert spout.metrics["pyshell.give_ups"] == spout.metrics["pyshell.cached_bytes"] == 0


@pytest.mark.parametrize(("error", "attempts"), [(OSError, 3), (KeyError, 1), (TypeError, 1)])
def test_decode_is_tried_again_under_max_fails_unless_the_data_is_bad(kafka, error, attempts):
    topic, decode = kafka.topic(), Mock(side_effect=error)
    kafka.publish(topic, "a")
    settings = {"decode": decode, "max_fails": 2, "backoff": 0, **dead_letters("value", "attempts")}
    with start(kafka, topic, reraise=False, **settings) as spout:
        assert first(spout, 1)[0].values[1] == decode.call_count == attempts


def test_a_header_name_that_is_not_utf8_is_reported_and_its_record_is_read(kafka):
    topic = kafka.topic()
    kafka.publish(topic, "a" * 20)  # Python checks a call's result less once the code is warm.
    kafka.publish_bad_header(topic, b"b")
    kafka.publish(topic, "c")
    with start(kafka, topic) as spout:
        spout.ack(*first(spout, 22))
        assert spout.values()[-2:] == [["b"], ["c"]] and "20) without its headers" in spout.errors[0]


def test_a_fatal_error_ends_the_spout(kafka):
    topic = kafka.topic()
    kafka.publish(topic, "a")
    with start(kafka, topic, client_config={**QUICK, "group.instance.id": "same"}) as spout:
        first(spout, 1)
        kafka.fence(topic, "same")
        with pytest.raises(KafkaException, match="fenced"):
            first(spout, 2)


def test_having_no_offset_ends_a_spout_that_may_not_reset_it(kafka):
    spout = start(kafka, kafka.topic(), client_config={**QUICK, "auto.offset.reset": "error"})
    with spout, pytest.raises(UsageError, match="has no offset to read from"):
        first(spout, 1)


def test_the_client_config_may_name_a_secret(kafka):
    spout = KafkaSpout(kafka.servers, kafka.topic(), "group", {"auto.offset.reset": "{secret:RESET}"})
    with (
        SpoutHarness(spout, secrets={"RESET": "error"}) as spout,
        pytest.raises(UsageError, match="no offset"),
    ):
        first(spout, 1)


def test_the_lag_is_a_metric_that_also_rises_while_the_spout_is_paused(kafka, monkeypatch):
    monkeypatch.setattr("pyshell.sources.kafka.LAG_SECONDS", 0.05)
    topic = kafka.topic(partitions=2)
    kafka.publish(topic, "abcd")
    with start(kafka, topic) as spout:
        emits = first(spout, 4)
        spout.wait_until(lambda: spout.metrics["pyshell.kafka.lag"] == 4, 60)
        spout.deactivate()
        spout.ack(*emits)
        spout.wait_until(lambda: spout.metrics["pyshell.kafka.lag"] == 0, 60)
        kafka.publish(topic, "efg")
        spout.wait_until(lambda: spout.metrics["pyshell.kafka.lag"] == 3, 60)


def test_a_record_that_holds_the_offset_back_for_minutes_is_reported(kafka):
    topic = kafka.topic()
    kafka.publish(topic, ["good", "poison", "good"])
    with start(kafka, topic, backoff=0) as spout:
        spout.ack(*first(spout, 3)[::2])
        wait_for_offsets(kafka, topic, [1])
        for _ in range(5):
            spout.advance(30)
            spout.next()
        (report,) = spout.errors
        assert "partition 0 back at 1" in report and "Set max_fails" in report and "['poison']" in report


def test_large_records_are_not_read_far_ahead_of_what_is_in_flight(kafka):
    topic = kafka.topic()
    kafka.publish(topic, ["x" * 1000] * 100)
    with start(kafka, topic, max_pending_bytes=5000) as spout:
        wait_until(lambda: len(spout.component.unacked_tuples) >= 5, 60, "the first records")
        time.sleep(0.5)
        assert len(spout.component.unacked_tuples) == 5


@pytest.mark.long
@pytest.mark.parametrize("reason", ["max_pending", "deactivate"])
def test_a_pause_longer_than_the_poll_interval_keeps_the_spout_in_its_group(real_kafka, reason):
    topic = real_kafka.topic()
    real_kafka.publish(topic, "ab")
    impatient = {**QUICK, "session.timeout.ms": 4000, "max.poll.interval.ms": 4000}
    most = 2 if reason == "max_pending" else 100
    with start(real_kafka, topic, client_config=impatient, max_pending=most) as spout:
        emits = first(spout, 2)
        if reason == "deactivate":
            spout.deactivate()
            time.sleep(0.5)
        real_kafka.publish(topic, "cd")
        time.sleep(6)
        assert len(spout.component.unacked_tuples) == 2
        spout.activate()
        spout.ack(*emits)
        first(spout, 4)
        # A member that was thrown out would have read the first two again.
        assert spout.values() == [["a"], ["b"], ["c"], ["d"]]
        wait_for_offsets(real_kafka, topic, [2])


@pytest.mark.long
@pytest.mark.parametrize(
    "client_config",
    [QUICK, {**QUICK, "partition.assignment.strategy": "cooperative-sticky"}, {"group.protocol": "consumer"}],
    ids=["eager", "cooperative", "consumer"],
)
def test_a_late_ack_or_fail_for_a_lost_partition_moves_nothing(real_kafka, client_config):
    topic = real_kafka.topic(partitions=2)
    real_kafka.publish(topic, "abcd")
    with start(real_kafka, topic, client_config=client_config, backoff=0) as old:
        emits = first(old, 4)
        with start(real_kafka, topic, client_config=client_config) as new:
            taken_over = [emit.tup_id for emit in first(new, 2)]
            acked, failed = [emit for emit in emits if emit.tup_id in taken_over]
            old.ack(acked)
            old.fail(failed)
            time.sleep(1.5)
            assert not [emit for emit in old.next() if emit.tup_id in taken_over]
            assert max(real_kafka.committed(topic, topic)) <= 0
            new.ack(*new.pending)
            old.drain()
            wait_for_offsets(real_kafka, topic, [2, 2])


@pytest.mark.long
@pytest.mark.storm
def test_the_top_urls_example_counts_every_click(real_kafka):
    topic, clicks = real_kafka.topic(partitions=2), {"/a": 1500, "/b": 900, "/c": 600}
    real_kafka.publish(
        topic, [json.dumps({"url": url}) for url in Counter(clicks).elements()] + ["not JSON", None]
    )
    with running(EXAMPLES / "top-urls/topology.py", real_kafka.servers, topic, "--seconds=2") as run:
        run.wait(lambda: real_kafka.committed(topic, "top-urls") == [1501, 1501], "every offset")
    counted = Counter()
    for count, url in re.findall(r'(\d+) "(/\w)"', run.stdout):
        counted[url] += int(count)
    assert counted == clicks
    assert "not JSON" in run.stderr


@pytest.mark.long
@pytest.mark.storm
def test_failures_a_killed_spout_and_a_broker_restart_lose_nothing(real_kafka, tmp_path):
    topic = real_kafka.topic(partitions=4)
    check_nothing_is_lost(
        tmp_path,
        real_kafka,
        real_kafka.servers,
        topic,
        lambda: real_kafka.committed(topic, "faults") == [MESSAGES // 4] * 4,
    )
