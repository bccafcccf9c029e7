"""The revenue example on real Storm, Kafka and PostgreSQL equals an SQL query over the raw input.

The cases share one run. Each adds a stretch of event time, and then compares all output so far.
"""

import json
import os
import random
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from decimal import Decimal

import psycopg
import pytest
from confluent_kafka import Consumer
from confluent_kafka.admin import AdminClient, NewTopic

from pyshell import read_state
from tests.support import wait_until
from tests.support.brokers import Kafka
from tests.support.local import start_local
from tests.support.postgres import PASSWORD, Postgres
from tests.support.topics import read_topic
from tests.windows.example import example_with

pytestmark = [pytest.mark.long, pytest.mark.storm]

LAG, WITHIN, INPUTS = 30, 600, ("orders", "payments")
NOTE_PIDS = """
import os, pathlib
Paid.initialize = PerMinute.initialize = lambda self, conf, context: pathlib.Path(
    {folder!r}, f"{{self.component_name}}-{{context.task_index}}.pid"
).write_text(str(os.getpid()))
"""
QUERY = """
WITH orders AS (
    SELECT record->>'id' AS id, record->>'customer' AS customer, (record->>'time')::numeric AS time
    FROM raw WHERE topic = 'orders'
), payments AS (
    SELECT record->>'order' AS id, (record->>'amount')::numeric AS amount, (record->>'time')::numeric AS time
    FROM raw WHERE topic = 'payments'
)
SELECT customer, floor(greatest(o.time, p.time) / 60) * 60, sum(amount)
FROM orders o JOIN payments p ON o.id = p.id AND abs(o.time - p.time) <= 600 GROUP BY 1, 2
"""


class Shop:
    def __init__(self, folder, kafka, url, database):
        self.folder, self.kafka, self.url, self.database = folder, kafka, url, database
        self.file = example_with(folder, NOTE_PIDS.format(folder=str(folder)))
        self.choose, self.time, self.orders = random.Random(1), 1_700_000_040, 0
        self.published = dict.fromkeys(INPUTS, 0)
        self.process, self.store = None, f"sqlite:///{folder}/state.db"
        admin = AdminClient(kafka.config())
        for made in admin.create_topics([NewTopic(name, 3, 1) for name in (*INPUTS, "revenue")]).values():
            made.result(60)
        database.execute("CREATE TABLE raw (topic TEXT, record JSONB)")

    def deploy(self, tasks, idle_after=3600):
        self.stop()
        self.idle_after = idle_after
        url, env = re.sub(r":[^:]*@", "@", self.url), {"PGPASSWORD": PASSWORD}
        flags = [
            "--kafka",
            self.kafka.servers,
            "--database",
            url,
            "--idle-after",
            idle_after,
            "--tasks",
            tasks,
        ]
        self.process = start_local(
            self.file, *flags, options=["--state", self.store], env=env, cwd=self.folder
        )
        self.output = ThreadPoolExecutor().submit(self.process.communicate)

    def stop(self):
        if self.process:
            self.process.send_signal(signal.SIGINT)
            print(self.output.result()[1][-6000:])
            self.process = None

    def wait(self, condition, what):
        wait_until(lambda: self.output.done() or condition(), 120, what)
        assert not self.output.done(), self.output.result()[1]

    def trade(self, count, seconds, slices=1, weights=(1, 1, 1), delay=WITHIN + 50):
        """Slices of (topic, partition, record), in the order of sending. Some orders stay unpaid."""
        choose, records = self.choose, []
        for order in range(self.orders, self.orders + count):
            time = self.time + choose.randrange(seconds * 4) / 4
            details = {"customer": f"c{choose.randrange(10)}", "items": [{"sku": order % 97, "count": 1}]}
            records.append(
                ("orders", *choose.choices(range(3), weights), {"id": order, "time": time, **details})
            )
            for _ in range(choose.choice([0, 1, 1, 1, 2])):
                paid = {
                    "amount": choose.randrange(-500, 50_000) / 100,
                    "time": time + choose.randrange(delay),
                }
                records.append(("payments", *choose.choices(range(3), weights), {"order": order, **paid}))
        self.orders += count
        self.time += seconds + delay
        records.sort(key=lambda each: each[2]["time"] + choose.uniform(0, LAG))
        size = len(records) // slices + 1
        return [records[at : at + size] for at in range(0, len(records), size)]

    def publish(self, records):
        lines = [(topic, partition, json.dumps(record)) for topic, partition, record in records]
        with self.database.cursor().copy("COPY raw FROM STDIN") as copy:
            for topic, _, line in lines:
                copy.write_row([topic, line])
                self.published[topic] += 1
        # Partition by partition, which skews even a live feed.
        for place in sorted({line[:2] for line in lines}):
            self.kafka.publish(place[0], [line[2] for line in lines if line[:2] == place], partition=place[1])

    def wait_until_read(self):
        def committed(topic):
            return sum(max(0, offset) for offset in self.kafka.committed(topic, f"revenue-{topic}"))

        self.wait(lambda: {topic: committed(topic) for topic in INPUTS} == self.published, "the last offsets")

    def table(self):
        with suppress(psycopg.errors.UndefinedTable):
            return {row[:2]: row[2] for row in self.database.execute("SELECT * FROM revenue")}
        return {}

    def get_busy(self, records):
        """Returns once these have closed a window."""
        before = len(self.table())
        self.publish(records)
        self.wait(lambda: len(self.table()) > before, "more minutes")

    def topic(self):
        """Repeats must be the same in all, so that they fall together in the set."""
        rows = []
        for value, key, (header,) in {
            (*each[:2], tuple(each[2])) for each in read_topic(self.kafka, "revenue")
        }:
            row = json.loads(value)
            assert (key.decode(), header[0]) == (row["customer"], "pyshell.number")
            rows.append((row["customer"], row["minute"], Decimal(row["total"]), int(header[1])))
        return sorted(rows)

    def check(self, partitions=(0, 1, 2)):
        """Moves event time past all that was traded, with records that match nothing."""
        self.time += 2 * LAG + 60
        unpaid = {"id": "unpaid", "customer": "nobody", "time": self.time}
        stray = {"order": "stray", "amount": 1, "time": self.time}
        self.publish(
            [
                (topic, at, each)
                for topic, each in zip(INPUTS, (unpaid, stray), strict=True)
                for at in partitions
            ]
        )
        wanted = {row[:2]: row[2] for row in self.database.execute(QUERY)}
        last = max(minute for _, minute in wanted)
        self.wait(lambda: any(minute == last for _, minute in self.table()), "the last minute")
        with suppress(AssertionError):  # The comparison says more.
            wait_until(lambda: len(self.table()) >= len(wanted) <= len(self.topic()), 45)
        assert self.table() == wanted
        assert self.topic() == sorted(self.database.execute("SELECT * FROM revenue"))
        self.wait_until_read()  # Unpaid orders hold no offset back.


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with Kafka(folder) as kafka, Postgres() as postgres:
        url = postgres.url(postgres.database())
        with psycopg.connect(url, autocommit=True) as database:
            shop = Shop(folder, kafka, url, database)
            try:
                yield shop
            finally:
                shop.stop()


@pytest.fixture
def running(shop):
    if shop.process is None:
        shop.deploy(tasks=2)
    return shop


def test_after_a_skewed_backlog_on_three_partitions(shop):
    shop.stop()
    shop.publish(*shop.trade(2000, seconds=3600, weights=(90, 9, 1)))
    shop.deploy(tasks=2)
    shop.check()


def test_live(running):
    for records in running.trade(400, seconds=900, slices=3):
        running.get_busy(records)
    running.check()


def test_through_a_consumer_rebalance(running):
    first, second, third = running.trade(400, seconds=1800, slices=3)
    running.get_busy(first)
    # It takes a partition away and reads nothing, so event time must wait until the partition is back.
    settings = {"group.id": "revenue-payments", "enable.auto.commit": False}
    with closing(Consumer(running.kafka.config(**settings))) as member:
        member.subscribe(["payments"])
        running.publish(second)
        running.wait(lambda: member.poll(0.1) or member.assignment(), "a partition to change hands")
        before = running.kafka.committed("payments", "revenue-payments")
        running.publish(third)
        running.wait(lambda: running.kafka.committed("payments", "revenue-payments") != before, "the others")
    running.check()


@pytest.mark.parametrize("bolt", ["paid", "minutes"])
def test_after_kill_9(running, bolt):
    *busy, last = running.trade(400, seconds=1800, slices=3)
    for task, records in enumerate(busy):
        running.get_busy(records)
        file = running.folder / f"{bolt}-{task}.pid"
        os.kill(int(pid := file.read_text()), signal.SIGKILL)
        running.wait(lambda file=file, pid=pid: file.read_text() not in (pid, ""), "the restart")
    running.publish(last)
    running.check()


def test_after_a_redeploy_at_another_parallelism(running):
    first, second = running.trade(400, seconds=1800, slices=2)
    running.get_busy(first)
    running.stop()
    assert all(dict(read_state(running.store, "revenue", bolt)) for bolt in ("paid", "minutes"))
    running.publish(second)
    running.deploy(tasks=1, idle_after=5)
    running.check()


def test_with_an_idle_partition(shop):
    if shop.process is None or shop.idle_after > 5:
        shop.deploy(tasks=1, idle_after=5)
    # The others may be idle too by now, and wake in any order. So all of this lies within the lag.
    shop.time += 45 - shop.time % 60 + 60
    shop.publish(*shop.trade(100, seconds=20, weights=(1, 1, 0), delay=10))
    shop.wait_until_read()
    shop.check(partitions=(0, 1))
