"""Sums records from one Kafka partition in windows of a minute and of a day, and checks the grand total."""

import json
import random
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from confluent_kafka import Producer

from benchmarks.setting import CONTENDERS, PYSHELL, alternate, prepare, print_table
from benchmarks.state import installed_quix, running
from tests.support.brokers import Kafka, unique

KEYS, PER_SECOND, MIDNIGHT, DAY = 1000, 500, 1_700_006_400, 86_400
# The first mark ends the warm-up.
MARKS = [50_000, 200_000, 350_000]
SIZES = {"minute": 60, "day": DAY}


def fill(kafka, topic):
    """Returns the sum of the amounts. Each key ends with a record of the next day, to close its window."""
    choose, producer = random.Random(1), Producer(kafka.config(**{"queue.buffering.max.messages": 10**6}))
    rows = [(choose.randrange(KEYS), choose.randrange(1, 10_000), at / PER_SECOND) for at in range(MARKS[-1])]
    rows += [(key, 0, DAY + 1) for key in range(KEYS)]
    for number, (key, amount, seconds) in enumerate(rows, 1):
        reading = {"key": f"sensor-{key}", "amount": amount, "number": number, "time": MIDNIGHT + seconds}
        producer.produce(topic, json.dumps(reading), reading["key"])
    assert producer.flush(120) == 0
    return sum(amount for _, amount, _ in rows)


def measure(contender, source):
    library, size = contender.split(", one ")
    folder, env = prepare({**source, "group": unique("group"), "seconds": SIZES[size], "marks": MARKS})
    command = [PYSHELL, "run", CONTENDERS / "windows.py"]
    if library == "Quix Streams":
        command = [sys.executable, CONTENDERS / "windows_with_quix.py"]
        env["PYTHONPATH"] = str(installed_quix())
    with running(command, folder, env) as reached:
        marks = {record: reached(record) for record in MARKS}
        reached("closed")
    rates = {
        f"Records/s up to {b:,}": (b - a) / (marks[b]["at"] - marks[a]["at"]) for a, b in pairwise(MARKS)
    }
    return rates | {f"MB at {record:,}": marks[record]["kb"] / 1000 for record in (MARKS[0], MARKS[-1])}


def compare(rounds):
    contenders = [f"{library}, one {size}" for size in SIZES for library in ("pyshell", "Quix Streams")]
    with tempfile.TemporaryDirectory() as home, Kafka(Path(home)) as kafka:
        topic = kafka.topic()
        source = {"servers": kafka.servers, "topic": topic, "total": fill(kafka, topic)}
        print_table("Windows", alternate(lambda name: measure(name, source), contenders, rounds))
