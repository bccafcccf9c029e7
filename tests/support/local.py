"""Runs topologies through `pyshell run`, as a user would."""

import os
import subprocess
import sys
from pathlib import Path

PYSHELL = Path(sys.executable).with_name("pyshell")


def start_local(topology_file, *args, options=(), cwd=None, env=None, program=PYSHELL):
    """The running command, with its output on pipes."""
    return subprocess.Popen(
        [program, "run", topology_file, *map(str, options), "--", *map(str, args)],
        cwd=cwd,
        env={**os.environ, "COLUMNS": "200", **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def run_local(topology_file, *args, timeout=300, **settings):
    """The CompletedProcess. What components print is in `stdout`; logs, errors and counts are in `stderr`."""
    with start_local(topology_file, *args, **settings) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.terminate()
            stdout, stderr = process.communicate()
            raise AssertionError(f"The run did not end in {timeout} s:\n{stdout}\n{stderr}") from None
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
