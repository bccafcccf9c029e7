import sys

import pytest

from pyshell import UsageError
from pyshell.sources import KafkaSpout, RabbitSpout
from pyshell.testing import SpoutHarness

KAFKA = ("127.0.0.1:1", "topic", "group")


@pytest.mark.parametrize(
    ("spout", "message"),
    [
        (KafkaSpout(), "needs servers"),
        (KafkaSpout(*KAFKA[:2]), "needs group"),
        (KafkaSpout(*KAFKA, {"enable.auto.offset.store": True}), "take enable.auto.offset.store out"),
        (KafkaSpout(*KAFKA, {"sesion.timeout.ms": 1}), "sesion.timeout.ms"),
        (RabbitSpout("amqp://127.0.0.1:1"), "needs queue"),
        (RabbitSpout("user:secret@127.0.0.1:1", "queue"), "must look like amqp://"),
        (RabbitSpout("amqp://user:secret/@127.0.0.1:1", "queue"), "percent-encoded"),
    ],
)
def test_a_bad_setting_is_refused_at_the_start_and_shows_no_password(spout, message):
    with pytest.raises(UsageError, match=message) as refusal:
        SpoutHarness(spout)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("spout", "module", "requirement"),
    [
        (KafkaSpout(*KAFKA), "confluent_kafka", "confluent-kafka"),
        (RabbitSpout("amqp://127.0.0.1:1", "queue"), "pika", "pika"),
    ],
)
def test_a_missing_client_is_named(spout, module, requirement, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=f"needs {requirement}: add it"):
        SpoutHarness(spout)
