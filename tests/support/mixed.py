"""The topology of Python and Java that is submitted both directly and through Flux."""

import json
import shutil
from pathlib import Path

from pyshell import jvm
from tests.support import wait_until

DEPLOY_TESTS = Path(__file__).parents[1] / "deploy"
MIXED = DEPLOY_TESTS / "topologies/mixed/topology.py"


def java_components_jar(folder):
    classes = jvm.compile_java(DEPLOY_TESTS / "java/mixed", jvm.storm_client_jars())
    return shutil.make_archive(folder / "components", "zip", classes)


def check_mixed_run(run, folder):
    """Checks what every component did, and returns the classes of the values that Java received."""

    def noted(name):
        return [json.loads(line) for line in (folder / name).read_text().splitlines()]

    wait_until(lambda: run.errors() or run.stats()["values"].acked == 3, what="every message's ack")
    assert run.errors() == []
    assert noted("shell") == [[14]] * 3
    described = noted("describe")
    assert {arguments for arguments, *_ in described} == {"1e3 ${x} é|2|3|0.5|true"}
    assert sorted((task, index) for _, index, task, _ in described) == [(0, 1), (1, 0), (1, 0)]
    ticks = wait_until(lambda: (folder / "ticks").exists() and noted("ticks"), 30, "a tick")
    assert ticks[0] == "mine"
    return described[0][-1]
