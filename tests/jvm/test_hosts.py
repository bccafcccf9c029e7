"""Runs the unit tests of the hosts' Java."""

import subprocess
from pathlib import Path

import pytest

from pyshell import jvm
from pyshell.jvm.compiler import HOSTS, host_libraries

TESTS = Path(__file__).with_name("java")


@pytest.mark.storm
def test_the_hosts_logic_passes_its_unit_tests():
    jars = [*host_libraries(), *jvm.storm_client_jars()]
    jars += [
        jvm.compile_java(HOSTS, jars),
        *jvm.fetch(Path(__file__).parents[1] / "support/locks/junit.lock"),
    ]
    classes = [f"pyshell.hosts.{file.stem}" for file in TESTS.rglob("*Test.java")]
    path = jvm.classpath([jvm.compile_java(TESTS, jars), *jars])
    command = [jvm.java(), "-Xmx512m", "-cp", path, "org.junit.runner.JUnitCore", *classes]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and "OK (" in result.stdout, result.stdout + result.stderr
