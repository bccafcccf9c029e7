"""DRPC calls on real Storm, through `pyshell run`: the time from a call to its result."""

import json
import re
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.setting import HERE, PYSHELL
from pyshell import DRPCClient

CALLS = 5000
FLOWERS = {"5.1,3.5,1.4,0.2": "setosa", "6.0,2.7,4.2,1.3": "versicolor", "7.7,3.0,6.1,2.3": "virginica"}


@contextmanager
def serving():
    """Runs examples/predict, warms it up, and gives a client."""
    command = [PYSHELL, "run", HERE.parent / "examples/predict/topology.py", "-c", "drpc.port=0"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        try:
            address = next(found[1] for line in run.stderr if (found := re.search(r"DRPC at (\S+)\.", line)))
            with DRPCClient(address, timeout=120) as client:
                time_calls(client, 32)
                yield client
        finally:
            run.terminate()
            run.communicate()


def time_calls(client, threads):
    count = CALLS if threads > 1 else CALLS // 5

    def milliseconds(number):
        sizes, species = list(FLOWERS.items())[number % len(FLOWERS)]
        start = time.perf_counter()
        assert json.loads(client.call("predict", sizes))["species"] == species
        return 1000 * (time.perf_counter() - start)

    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        percentiles = statistics.quantiles(pool.map(milliseconds, range(count)), n=100)
    rate = count / (time.perf_counter() - start)
    return {"Calls/s": rate, "p50, ms": percentiles[49], "p99, ms": percentiles[98]}
