"""What spouts send for the stateful bolts below them. The Kafka tests use a real broker."""

import socket
from contextlib import suppress

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from pyshell import Position, ReliableSpout, StatefulBolt, Stream, Topology, UsageError
from pyshell.components.stamps import PULSE_STREAM, STAMP_FIELD, STAMPS_KEY
from pyshell.sources import KafkaSpout
from pyshell.testing import SpoutHarness
from pyshell.topology.state import connect_state
from tests.support import wait_until
from tests.support.brokers import Kafka


def wired(spout, **settings):
    """As the topology wires a spout whose streams both lead to a stateful bolt."""
    fields = ["time", STAMP_FIELD]
    outputs = [*fields, Stream(fields, "dead"), Stream(["reports"], PULSE_STREAM)]
    vars(spout).update(outputs=outputs, time_field="time", **settings)
    return SpoutHarness(spout, config={STAMPS_KEY: {"needed": ["default", "dead"]}}, reraise=False)


def pulse(harness):
    """The next pulse: each sequence's floor, watermark and status."""
    harness.advance(1)
    harness.next()
    return {name: tuple(said) for [reports] in harness.values(PULSE_STREAM)[-1:] for name, *said in reports}


class Manual(ReliableSpout):
    def next_tuple(self):
        pass


def test_a_message_that_is_given_up_holds_the_floor_until_its_dead_letter_is_acked():
    seen, spout = [], Manual()
    spout.on_give_up = lambda message: seen.append(message.values)
    harness = wired(spout, max_fails=0, dead_letter_stream="dead")
    for number in (4, 5, 6):
        spout.emit([number * 10], Position("file", number))
    bad, *good = harness.pending
    harness.ack(*good)
    harness.fail(bad)
    [letter] = harness.pending
    assert (bad.values, seen) == ([40, ["spout/file", 4, "", 40]], [[40]])
    assert letter.values == [40, ["spout/file", 4, "4:dead", 40]]
    assert pulse(harness) == {"spout/file": (4, 40, "active")}
    harness.ack(letter)
    assert pulse(harness)["spout/file"][0] == 6


@pytest.mark.parametrize(("values", "reason"), [(["noon"], "event time must be"), ([1, 2], r"\btime\b")])
def test_a_refused_emit_holds_nothing_back_and_its_error_hides_the_stamp(values, reason):
    spout = Manual()
    harness = wired(spout)
    with pytest.raises(UsageError, match=reason) as refusal:
        spout.emit(values, Position("file", 1))
    assert STAMP_FIELD not in str(refusal.value)
    spout.emit([1], Position("file", 2))
    assert pulse(harness)["spout/file"][0] == 2


@pytest.mark.parametrize(("stream", "warned"), [("default", True), ("dead", False)])
def test_a_position_that_is_emitted_twice_on_one_stream_is_warned_of(stream, warned):
    spout = Manual()
    harness = wired(spout)
    spout.emit([1], Position("file", 0))
    spout.emit([2], Position("file", 0), stream=stream)
    assert ("one Position twice" in str(harness.logs)) == warned


def test_a_time_field_that_the_bolts_were_not_told_of_is_refused():
    class Late(Manual):
        outputs = ["time"]

        def initialize(self, *_):
            self.time_field = "time"

    topology = Topology("test")
    spout = topology.spout("spout", Late())
    topology.bolt("bolt", StatefulBolt(), spout.global_())
    connect_state(topology)
    with pytest.raises(UsageError, match="not in initialize"):
        SpoutHarness(Late(), config=spout.config)


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


class Times(KafkaSpout):
    client_config = {"heartbeat.interval.ms": 200, "fetch.wait.max.ms": 50, "auto.commit.interval.ms": 100}
    registry_is_away = False

    def decode(self, record):
        if self.registry_is_away and record.offset == 1:
            raise ConnectionError
        return [int(record.value)]


def consumer(kafka, topic, **settings):
    return wired(Times(kafka.servers, topic, group=topic), **settings)


def test_a_callback_that_only_a_consumer_takes_is_kept_from_the_admin_client():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        spout = Times(f"127.0.0.1:{silent.getsockname()[1]}", "topic", "group", {"on_commit": print})
        with wired(spout) as harness:
            harness.wait_until(lambda: spout._storm.policy.is_reading, 10)
            assert not harness.errors


def read(harness, count):
    harness.wait_until(lambda: len(harness.pending) >= count, 60)
    return harness.pending


def floors(harness):
    return [floor for floor, _, _ in pulse(harness).values() if floor is not None]


@pytest.mark.long
def test_a_partition_holds_time_until_it_is_idle_and_one_of_another_task_for_good(kafka):
    topic = kafka.topic(partitions=2)
    kafka.publish(topic, ["10", "20", "30"], partition=0)
    with consumer(kafka, topic, idle_after=3) as first:
        first.ack(*read(first, 3)[:2])
        wait_until(lambda: pulse(first).get(f"{topic}/1") == (None, None, "active"), 60)
        wait_until(lambda: pulse(first)[f"{topic}/1"] == (None, None, "idle"), 60)
        assert pulse(first)[f"{topic}/0"] == (None, 30, "active") and floors(first) == [2]
        with consumer(kafka, topic):
            wait_until(lambda: [each[2] for each in pulse(first).values()].count("elsewhere") == 1, 60)


@pytest.mark.long
def test_a_record_that_waits_to_be_decoded_holds_the_floor(kafka):
    topic = kafka.topic()
    kafka.publish(topic, ["10", "20", "30", "40"])
    with consumer(kafka, topic, registry_is_away=True, backoff=0.1) as harness:
        harness.ack(*read(harness, 3))
        assert wait_until(lambda: floors(harness), 60) == [1]
        assert (pulse(harness)[f"{topic}/0"][1] or 0) <= 20
        harness.component.registry_is_away = False
        wait_until(lambda: pulse(harness) and harness.pending, 60)
        harness.ack(*harness.pending)
        assert floors(harness) == [3]


@pytest.mark.long
@pytest.mark.parametrize(("acked", "watermark"), [(3, 25), (1, 20)])
def test_the_next_reader_of_a_partition_goes_on_from_its_time(kafka, acked, watermark):
    topic = kafka.topic()
    kafka.publish(topic, ["10", "20", "30"])
    with consumer(kafka, topic, lag=5) as first:
        first.ack(*read(first, 3)[:acked])
    with consumer(kafka, topic, lag=5) as second:
        wait_until(lambda: pulse(second).get(f"{topic}/0") == (None, watermark, "active"), 30)
        assert len(read(second, 3 - acked)) == 3 - acked


@pytest.mark.long
def test_a_sequence_keeps_its_name_until_its_topic_is_made_anew(kafka):
    topic, admin, stamps = kafka.topic(), AdminClient(kafka.config()), []
    kafka.publish(topic, ["1", "2"])
    with consumer(kafka, topic) as harness:
        stamps.append(read(harness, 2)[0].values[1][:2])
    with consumer(kafka, topic) as harness:
        stamps.append(read(harness, 2)[0].values[1][:2])
        harness.ack(*harness.pending)
        admin.delete_topics([topic])[topic].result(60)

        def made_anew():
            with suppress(KafkaException):
                return admin.create_topics([NewTopic(topic, 1, 1)])[topic].result(60) is None

        wait_until(made_anew, 60)
        kafka.publish(topic, ["1"], partition=0)
        stamps.append(read(harness, 1)[0].values[1][:2])
    assert stamps[0] == stamps[1] != stamps[2]
    assert [offset for _, offset in stamps] == [0, 0, 0]
