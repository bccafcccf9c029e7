"""Follows the tutorial: saves its files, types its commands, and compares what they print with the page."""

import os
import re
import subprocess

import pytest
from uv import find_uv_bin

from tests.support import wait_until
from tests.support.cluster import ROOT, installed_pyshell, pyshell, succeeded

PAGE = ROOT / "docs/tutorial.md"
BLOCK = re.compile(
    r'^```(?:python title="(?P<file>\S+?)(?P<add> \(add at the end\))?"|console)\n(?P<text>.*?)^```$',
    re.MULTILINE | re.DOTALL,
)
# Times, sizes, busy shares, the topology's id and the limit on messages in flight differ from run to run.
VARYING = re.compile(r"[\d.,]+ ?(?:µs|ms|s|kB|MB|bytes|%)(?!\w)|(?<=shop-)[\d-]+|(?<=in_flight_limit: )\d+")


def comparable(text):
    return [" ".join(VARYING.sub("N", line).split()) for line in text.splitlines()]


def missing_lines(shown, printed):
    """Tasks run side by side, so the order is free. `...` stands for lines that the page leaves out."""
    return [line for line in comparable(shown) if line != "..." and line not in comparable(printed)]


class Terminal:
    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        self.missing = []

    def run(self, command):
        result = subprocess.run(
            ["bash", "-c", command],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=300,
        )
        print(f"$ {command}\n{result.stdout}", end="")
        return result

    def follow(self, command, shown):
        if command.startswith("export "):
            name, value = command.removeprefix("export ").split("=")
            self.environment[name] = value
        elif command.startswith(("pyshell state show", "pyshell errors")):  # The cluster may still be at it.
            wait_until(lambda: not missing_lines(shown, self.run(command).stdout), 90, shown)
        else:
            self.missing += missing_lines(shown, succeeded(self.run(command)).stdout)


@pytest.mark.long
def test_a_new_user_can_follow_the_tutorial_and_sees_what_it_shows(tmp_path, cluster):
    programs = installed_pyshell(tmp_path).parent
    succeeded(pyshell("pip", "install", "--python", programs / "python", "pytest", program=find_uv_bin()))
    (shop := tmp_path / "shop").mkdir()
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([str(programs), os.environ["PATH"]]),
        "COLUMNS": "100",
        "XDG_STATE_HOME": cluster.environment["XDG_STATE_HOME"],
    }
    terminal = Terminal(shop, environment)
    page = PAGE.read_text(encoding="utf-8")
    page = page.replace("localhost:6627", cluster.address)
    with cluster.watching("shop"):
        for block in BLOCK.finditer(page):
            if block["file"]:
                with open(shop / block["file"], "a" if block["add"] else "w", encoding="utf-8") as file:
                    file.write(block["text"])
            else:
                for step in re.split(r"(?m)^\$ ", block["text"])[1:]:
                    terminal.follow(*step.split("\n", 1))
        assert (shop / "cluster.db").exists() and "shop" not in cluster.nimbus.topologies()
    assert terminal.missing == []
