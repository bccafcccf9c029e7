"""Writes the totals to SQLite or PostgreSQL, so that a repeat or an older total changes nothing."""

import sqlite3
from contextlib import closing
from typing import Any

from pyshell import BatchingBolt, Context, Tuple

CREATE = """CREATE TABLE IF NOT EXISTS revenue (
    customer TEXT, minute BIGINT, total {decimal} NOT NULL, number BIGINT NOT NULL,
    PRIMARY KEY (customer, minute))"""
UPSERT = """INSERT INTO revenue VALUES ({0}, {0}, {0}, {0})
    ON CONFLICT (customer, minute) DO UPDATE SET total = excluded.total, number = excluded.number
    WHERE excluded.number > revenue.number"""


class Save(BatchingBolt):
    batch_size, secs_between_batches = 500, 0.2

    def __init__(self, database: str) -> None:
        self.database = database

    def initialize(self, conf: dict[str, Any], context: Context) -> None:
        self.database = self.secrets.fill(self.database)

    def process_batch(self, key: None, tups: list[Tuple]) -> None:
        connect: Any
        if self.database.startswith(("postgresql://", "postgres://")):
            import psycopg

            connect, decimal, mark = psycopg.connect, "NUMERIC", "%s"
        else:
            connect, decimal, mark = sqlite3.connect, "TEXT", "?"  # SQLite's NUMERIC would be a float.
        rows = [(tup["customer"], tup["minute"], str(tup["total"]), tup.number) for tup in tups]
        # A connection for each batch, so that a restart of the database costs only a replay.
        with closing(connect(self.database)) as connection:
            connection.execute(CREATE.format(decimal=decimal))
            connection.cursor().executemany(UPSERT.format(mark), rows)
            connection.commit()
