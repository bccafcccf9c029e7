"""The sink in the test kit, against a real broker and against one that never answers."""

import json
import socket
from datetime import date
from decimal import Decimal

import pytest

from pyshell import UsageError
from pyshell.sinks import KafkaBolt, KafkaMessage
from pyshell.testing import BoltHarness
from tests.support.brokers import Kafka
from tests.support.topics import read_topic


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture
def silent():
    """The address of a server that takes connections, and says nothing."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


class AsTold(KafkaBolt):
    def encode(self, tup):
        return KafkaMessage(**tup["message"]) if isinstance(tup["message"], dict) else tup["message"]


@pytest.mark.long
def test_encode_chooses_the_value_key_headers_and_topic(kafka):
    own, other = kafka.topic(), kafka.topic()
    with BoltHarness(AsTold(kafka.servers, own), ["message"]) as bolt:
        for message in (
            "né",
            None,
            b"\xff",
            {"value": None, "key": "gone", "headers": [["a", b"1"], ["a", None]]},
        ):
            bolt.feed([message])
        bolt.feed([{"value": "x", "key": b"k", "headers": {"b": "2"}, "topic": other}])
        bolt.wait_until_settled(60)
        assert len(bolt.acked) == 5
    assert read_topic(kafka, own) == [
        ("né".encode(), None, []),
        (b"\xff", None, []),
        (None, b"gone", [("a", b"1"), ("a", None)]),
    ]
    assert read_topic(kafka, other) == [(b"x", b"k", [("b", b"2")])]


@pytest.mark.long
def test_by_default_fields_become_json_and_lone_text_stays_as_it_is(kafka):
    topic, inputs = kafka.topic(), {"rows": ["the day", "sale"], "lines": ["line"]}
    with BoltHarness(KafkaBolt(kafka.servers, topic), inputs) as bolt:
        bolt.feed([date(2024, 2, 29), {"prices": [Decimal("1.10")]}], component="rows")
        bolt.feed(["plain"], component="lines")
        bolt.wait_until_settled(60)
    (row, *_), (line, *_) = read_topic(kafka, topic)
    assert (json.loads(row), line) == ({"the day": "2024-02-29", "sale": {"prices": ["1.10"]}}, b"plain")


@pytest.mark.long
def test_what_the_broker_refuses_is_failed_and_the_rest_goes_on(kafka):
    topic, config = kafka.topic(), {"message.max.bytes": 10**7, "topic.metadata.propagation.max.ms": 0}
    with BoltHarness(AsTold(kafka.servers, topic, config), ["message"], reraise=False) as bolt:
        refused = {
            bolt.feed([message]).id for message in ("x" * 2_000_000, {"value": "x", "topic": "absent"})
        }
        bolt.wait_until_settled(60)
        good = bolt.feed(["good"])
        bolt.wait_until_settled(60)
        assert ({tup.id for tup in bolt.failed}, bolt.acked) == (refused, [good])
        assert "too large" in str(bolt.errors) and "'absent'" in str(bolt.errors)


@pytest.mark.long
def test_an_outage_loses_nothing(kafka):
    topic, config = (
        kafka.topic(partitions=3),
        {"message.timeout.ms": 2000, "queue.buffering.max.messages": 50},
    )
    with BoltHarness(KafkaBolt(kafka.servers, topic, config), ["value"]) as bolt:

        def send(numbers):
            for number in numbers:
                bolt.feed([str(number)])

        send(range(100))
        bolt.wait_until_settled(60)
        send(range(100, 140))
        kafka.kill()
        send(range(140, 200))
        bolt.wait_until_settled(60)
        assert {str(number) for number in range(140, 200)} <= {tup["value"] for tup in bolt.failed}
        kafka.start()

        def replay():
            bolt.wait_until_settled(60)
            missing = set(range(200)) - {int(tup["value"]) for tup in bolt.acked}
            send(missing)
            return not missing

        bolt.wait_until(replay, 120)
    assert {int(value) for value, _, _ in read_topic(kafka, topic)} == set(range(200))


def test_an_input_is_failed_before_its_message_times_out(silent):
    config = {"topology.message.timeout.secs": 1}
    with BoltHarness(KafkaBolt(silent, "topic"), ["value"], config=config) as bolt:
        tup = bolt.feed(["x"])
        bolt.wait_until_settled(25)  # The client's own limit is five minutes.
        assert bolt.failed == [tup] and "has not confirmed it for 'topic'" in str(bolt.errors)


def test_a_full_buffer_holds_input_back(silent):
    config = {"queue.buffering.max.kbytes": 25, "message.timeout.ms": 200}
    with BoltHarness(KafkaBolt(silent, "topic", config), ["value"], reraise=False) as bolt:
        for _ in range(5):
            bolt.feed(["x" * 10_000])
            assert len(bolt.unsettled) <= 2
        bolt.wait_until_settled(25)
        assert len(bolt.failed) == 5 and "raised" not in str(bolt.errors)


@pytest.mark.parametrize(
    ("message", "error"),
    [
        (5, "encode must return a KafkaMessage"),
        ("x", "has no topic"),
        ({"value": 5, "topic": "t"}, "value and key are text, bytes or None, not 5"),
        ({"value": "x", "key": 7, "topic": "t"}, "value and key are text, bytes or None, not 7"),
        ({"value": "x" * 2_000_000, "topic": "t"}, "too large"),
        ({"value": "x" * 20_000, "topic": "t"}, "larger than queue.buffering.max.kbytes"),
    ],
)
def test_a_message_that_cannot_be_sent_fails_at_once(silent, message, error):
    sink = AsTold(silent, client_config={"queue.buffering.max.kbytes": 10})
    with BoltHarness(sink, ["message"], reraise=False) as bolt:
        assert [bolt.feed([message])] == bolt.failed
        assert error in str(bolt.errors)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"servers": ""}, "needs servers"),
        ({"topic": ""}, "needs a topic"),
        ({"client_config": {"acks": 0, "enable.idempotence": False}}, "take acks out"),
        ({"client_config": {"delivery.report.only.error": True}}, "take delivery.report.only.error out"),
        ({"client_config": {"no.such": 1}}, "bad client_config.*no.such"),
        ({"client_config": {"sasl.password": "{secret:WORD}"}}, "no secret 'WORD'"),
    ],
)
def test_a_mistake_is_named_at_the_start(silent, settings, error):
    with pytest.raises(UsageError, match=error):
        BoltHarness(KafkaBolt(**{"servers": silent, "topic": "topic", **settings}), ["value"])
