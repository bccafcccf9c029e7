import pytest

from tests.support.brokers import Kafka, Rabbit


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture(scope="module")
def rabbit(tmp_path_factory):
    with Rabbit(tmp_path_factory.mktemp("rabbit")) as broker:
        yield broker
