"""Reliable word count on real Storm, through `pyshell run`, with the same settings for every contender."""

import json
import shutil
import signal
import statistics
import subprocess
import time
from collections import Counter
from functools import cache
from pathlib import Path

import psutil

from benchmarks.setting import CONTENDERS, HERE, PEER_SCRIPTS, PYSHELL, WORK, prepare, sentences
from pyshell import jvm

CONTENDER_NAMES = ["Java", "pyshell", "pyshell --stock-hosts", "no checks", "pystorm", "storm.py"]
PLAN = {"sentences": sentences(36), "warm_up": 25, "seconds": 8, "low_rate": 200, "low_rate_messages": 1200}
IDLE_SECONDS = 3


@cache
def native_jar():
    return shutil.make_archive(str(WORK / "native"), "zip", jvm.compile_java(HERE / "native"))


def measure(contender, options=()):
    folder, env = prepare(PLAN)
    env["BENCH_PEER"] = "java" if contender == "Java" else str(PEER_SCRIPTS.get(contender, ""))
    command = [PYSHELL, "run", CONTENDERS / "on_storm.py", *options]
    command += ["--include-jar", native_jar()] if contender == "Java" else []
    command += ["--stock-hosts"] if contender == "pyshell --stock-hosts" else []
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as run,
    ):
        try:
            deadline = time.monotonic() + 300
            while not (folder / "counts.json").exists():
                assert run.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.5)
            idle = {"Idle, % of a core": busiest_idle_component(run.pid)} if contender == "pyshell" else {}
        finally:
            run.send_signal(signal.SIGINT)
    spout = json.loads((folder / "spout.json").read_text())
    check_counts(json.loads((folder / "counts.json").read_text()), spout["sent"])
    percentiles = statistics.quantiles(spout["latencies"], n=100)
    return {
        "Messages/s": spout["rate"],
        "p50, ms": percentiles[49] * 1e3,
        "p99, ms": percentiles[98] * 1e3,
        **idle,
    }


def check_counts(counts, sent):
    expected = Counter(END=1)
    whole, rest = divmod(sent, len(PLAN["sentences"]))
    for number, sentence in enumerate(PLAN["sentences"]):
        for word in sentence.split():
            expected[word] += whole + (number < rest)
    assert counts == expected, "the counts are wrong"


def busiest_idle_component(pid):
    """The busiest Python process, plus a third of what the three hosts' own threads use."""
    (java,) = [child for child in psutil.Process(pid).children() if child.name() == "java"]

    def seconds_used():
        threads = Path(f"/proc/{java.pid}/task")
        ours = [t for t in java.threads() if (threads / f"{t.id}/comm").read_text().startswith("pyshell-")]
        hosts = sum(thread.user_time + thread.system_time for thread in ours) / 3
        return [sum(child.cpu_times()[:2]) + hosts for child in java.children()]

    time.sleep(1)
    before = seconds_used()
    time.sleep(IDLE_SECONDS)
    return max(now - then for now, then in zip(seconds_used(), before, strict=True)) / IDLE_SECONDS * 100
