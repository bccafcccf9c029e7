"""The end of a run, with a script in the place of a JVM that is too slow to stop."""

import signal
import socket
import subprocess
import sys

import pytest

from pyshell import Spout, Topology
from pyshell.deploy.local import watch

SLOW_JAVA = """
import json, os, socket, sys, time

events = socket.socket(socket.AF_UNIX)
events.connect("events")
start = {"event": "start", "component": "source", "task": 1, "pid": os.getpid()}
for event in [start, *json.loads(sys.argv[1]), {"event": "output", "text": "all said"}]:
    events.sendall(json.dumps(event).encode() + b"\\n")
time.sleep(60)
"""


@pytest.mark.parametrize(
    ("last_events", "status", "ending"),
    [
        ("[]", 1, "Time ran out before close() had returned in 'source'."),
        ('[{"event": "closed"}]', 0, "Stopped by Ctrl-C."),
    ],
)
def test_a_run_that_cuts_a_close_short_says_so_and_fails(
    tmp_path, monkeypatch, mocker, last_events, status, ending
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(watch, "grace_seconds", lambda config: -2)
    topology, observer = Topology("slow"), mocker.Mock(full=False)
    topology.spout("source", Spout())
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("events")
        listener.listen()
        with subprocess.Popen(
            [sys.executable, "-c", SLOW_JAVA, last_events],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as java:
            observer.output.side_effect = lambda text: signal.raise_signal(signal.SIGINT)
            run = watch.Watch(topology, {"pyshell.max.restarts": 0}, java, listener, observer, False)
            assert run.until_the_end(None) == status
    assert observer.log.call_args.args[2] == ending
