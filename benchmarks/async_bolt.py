"""An AsyncBolt on real Storm, through `pyshell run`: how near it comes to the ideal 2,000 tuples a second."""

import re
import subprocess

from benchmarks.setting import CONTENDERS, PYSHELL


def tuples_per_second():
    command = [PYSHELL, "run", CONTENDERS / "slow_calls.py"]
    run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    return float(re.search(r"rate ([\d.]+)", run.stdout)[1])
