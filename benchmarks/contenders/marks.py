"""Lets a contender note when it reaches certain records, and with how much memory."""

import json
import os
import resource
import time
from pathlib import Path

FOLDER = Path(os.environ["BENCH_FOLDER"])
PLAN = json.loads((FOLDER / "plan.json").read_text())


def mark(record, total):
    noted = {"at": time.time(), "kb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, "total": total}
    (FOLDER / "partial").write_text(json.dumps(noted))
    (FOLDER / "partial").rename(FOLDER / f"{record}.json")
