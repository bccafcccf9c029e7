"""What every contender's spout sends, and how it is measured. Native.java does the same in Java.

A run has three phases: full load after a warm-up, a low fixed rate, and a last message that makes the
counting bolt write its counts.
"""

import json
import os
import time
from pathlib import Path

FOLDER = Path(os.environ["BENCH_FOLDER"])
PLAN = json.loads((FOLDER / "plan.json").read_text())
WORK = PLAN.get("work", "words")
ROWS = PLAN["rows"]
LAST_WORD = "END"
# Whether the contender can emit an array. The others send a list, as their users must.
SENDS_ARRAYS = PLAN.get("sends_arrays")

if WORK == "vectors":
    import numpy

    ROWS = [[key, numpy.array(vector, "f4")] for key, vector in ROWS]


def sendable(row):
    return row if WORK != "vectors" or SENDS_ARRAYS else [row[0], row[1].tolist()]


def changed(key, payload):
    """What the first bolt emits for a record or a vector."""
    if WORK == "vectors":
        return sendable([key, numpy.asarray(payload, "f4") * 2])
    total = 0
    for item in payload["items"]:
        total += item["quantity"] * item["cents"]
    payload["total"] = total
    return [key, payload]


def amount(payload):
    """What the second bolt reads from it."""
    return int(numpy.asarray(payload, "f4")[0]) if WORK == "vectors" else payload["total"]


def save(name, result):
    (FOLDER / "partial").write_text(json.dumps(result))
    (FOLDER / "partial").rename(FOLDER / name)


class Load:
    def __init__(self):
        self.sent = self.acked = 0
        self.sent_at = {}
        self.latencies = []
        self._turns = self._phases()

    def due(self):
        """The (id, values) pairs to emit now."""
        return next(self._turns, ())

    def on_ack(self, message_id):
        self.acked += 1
        if self.sent_at:
            self.latencies.append(time.perf_counter() - self.sent_at.pop(message_id))

    def _take(self, count):
        first, self.sent = self.sent, self.sent + count
        due = [(str(number), ROWS[number % len(ROWS)]) for number in range(first, self.sent)]
        return [(each, sendable(row)) for each, row in due] if WORK == "vectors" else due

    def _full_load(self, seconds):
        start, acked = time.perf_counter(), self.acked
        while time.perf_counter() < start + seconds:
            yield self._take(100)
        return (self.acked - acked) / (time.perf_counter() - start)

    def _drain(self):
        while self.acked < self.sent:
            yield ()

    def _phases(self):
        yield from self._full_load(PLAN["warm_up"])
        rate = yield from self._full_load(PLAN["seconds"])
        yield from self._drain()
        start = time.perf_counter()
        for number in range(PLAN["low_rate_messages"]):
            while time.perf_counter() < start + number / PLAN["low_rate"]:
                yield ()
            self.sent_at[str(self.sent)] = time.perf_counter()
            yield self._take(1)
        yield from self._drain()
        save("spout.json", {"rate": rate, "sent": self.sent, "latencies": self.latencies})
        yield [("last", sendable([LAST_WORD, *ROWS[0][1:]]))]
