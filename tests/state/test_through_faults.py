"""Real daemons with two workers, Kafka and PostgreSQL, while everything that can die does."""

import json
import random
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import psutil
import pytest

from pyshell import StoreError, UsageError, read_state
from tests.support import brokers, wait_until
from tests.support.cluster import Cluster, succeeded
from tests.support.postgres import PASSWORD

TOPOLOGY = Path(__file__).with_name("topologies") / "orders/topology.py"
ORDERS, SLICES, PYTHON_PROCESSES = 100_000, 16, 11


@pytest.fixture
def cluster_with_kafka(tmp_path, monkeypatch):
    cluster = Cluster(tmp_path / "cluster")
    daemons = cluster.daemons
    # The broker runs beside the daemons, since the workers reach nothing outside their network.
    monkeypatch.setattr(brokers, "free_ports", lambda count: [daemons.door(), daemons.port()])
    kafka = brokers.Kafka(tmp_path)
    daemons.add("kafka", list(map(str, kafka.commands[0])))
    try:
        cluster.start()
        wait_until(kafka.answers, 120, "Kafka to start")
        yield cluster, kafka
    finally:
        daemons.stop()


def make_orders():
    choose = random.Random(1)
    for number in range(ORDERS):
        customer = choose.randrange(3000)
        amount = f"{choose.randrange(-500, 100_000) / 100:.2f}"
        yield {"customer": f"c{customer}", "region": customer % 13, "amount": amount, "time": number / 10}


@pytest.mark.long
@pytest.mark.storm
def test_every_total_is_right_to_the_cent(cluster_with_kafka, postgres, tmp_path):
    cluster, kafka = cluster_with_kafka
    orders, topic, database = list(make_orders()), kafka.topic(partitions=3), postgres.database()
    slices = [orders[at : at + ORDERS // SLICES] for at in range(0, ORDERS, ORDERS // SLICES)]

    def submit(tasks, *options):
        options += ("--name", "shop", "--workers", 2, "--python-version", cluster.python_version)
        options += ("--state", postgres.url(database, socket=True))
        succeeded(cluster.pyshell("submit", TOPOLOGY, *options, "--", tmp_path, kafka.servers, topic, tasks))

    def stored(bolt):
        with suppress(StoreError, UsageError):
            return dict(read_state(postgres.url(database), "shop", bolt))
        return {}

    def counted():
        return sum(state["orders"] for state in stored("regions").values())

    def get_busy():
        """Returns while a slice is under way."""
        before = counted()
        kafka.publish(topic, map(json.dumps, slices.pop(0)))
        wait_until(lambda: counted() > before, 120, "more orders to be counted")

    def python_processes():
        children = (child for pid in run.worker_pids() for child in psutil.Process(pid).children())
        return [child for child in children if "pyshell_launcher.py" in child.cmdline()]

    with cluster.watching("shop") as run:
        submit(2)
        get_busy()
        wait_until(lambda: len(python_processes()) == PYTHON_PROCESSES, 60, "every task to start")
        for process in python_processes():
            get_busy()
            process.kill()
        get_busy()
        postgres.kill()
        wait_until(lambda: any("acks nothing" in error for error in run.errors()), 60, "the outage's report")
        postgres.start()
        get_busy()
        psutil.Process(run.worker_pids()[0]).kill()
        get_busy()
        submit(3, "--replace", "--drain", 0)
        get_busy()
        assert not slices

        customers, regions = Counter(), {region: Counter() for region in range(13)}
        for order in orders:
            customers[order["customer"]] += Decimal(order["amount"])
            regions[order["region"]].update(total=Decimal(order["amount"]), orders=1)

        def drained():
            listed = cluster.json("state", "list", "--state", postgres.url(database))
            return sum(kafka.committed(topic, "orders")) == ORDERS and not any(b["outbox"] for b in listed)

        wait_until(lambda: counted() >= ORDERS, 180, "every order to be counted")
        wait_until(drained, 120, "the last replays")
        wait_until(drained, 120, "what they may have put in the outbox")
        assert stored("customers") == customers
        assert stored("regions") == regions
        logs = run.worker_log() + "".join(path.read_text() for path in cluster.daemons.home.glob("*.out"))

    lines = [line.split() for line in (tmp_path / "journal").read_text().splitlines()]
    emits = {(customer, int(number), total) for customer, number, total in lines}
    assert len(lines) > len(emits) == ORDERS
    assert {customer: Decimal(total) for customer, _, total in sorted(emits)} == customers
    assert "probably timed out" in logs
    assert PASSWORD.partition("@")[0] not in logs
