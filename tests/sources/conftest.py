import pytest

from tests.support import brokers, stand_in_brokers

BOTH = ["stand-in", pytest.param("real", marks=pytest.mark.long)]


@pytest.fixture(scope="module")
def real_kafka(tmp_path_factory):
    with brokers.Kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture(scope="module")
def real_rabbit(tmp_path_factory):
    with brokers.Rabbit(tmp_path_factory.mktemp("rabbit")) as broker:
        yield broker


@pytest.fixture(params=BOTH)
def kafka(request, monkeypatch):
    if request.param == "real":
        return request.getfixturevalue("real_kafka")
    return stand_in_brokers.Kafka(monkeypatch)


@pytest.fixture(params=BOTH)
def rabbit(request, monkeypatch):
    if request.param == "real":
        return request.getfixturevalue("real_rabbit")
    return stand_in_brokers.Rabbit(monkeypatch)
