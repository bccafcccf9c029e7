"""A component in a process of its own, with the test as its host."""

import json
import os
import select
import subprocess
import sys
import textwrap
import time
from contextlib import suppress

PATIENCE = 30


def handshake(pid_dir, conf=None, features=(), **context):
    frame = {
        "pidDir": str(pid_dir),
        "conf": {"topology.name": "test", **(conf or {})},
        "context": {
            "taskid": 2,
            "componentid": "it",
            "task->component": {"1": "up", "2": "it", "3": "down", "4": "chosen", "5": "chosen"},
            "source->stream->fields": {"up": {"default": ["x"]}},
            "stream->outputfields": {
                "default": ["x"],
                "pair": ["a", "b"],
                "dead": ["x"],
                "direct": ["x"],
                "unheard": ["x"],
                "__ack_ack": ["id", "val"],
            },
            "stream->target->grouping": {
                "default": {"down": {"type": "SHUFFLE"}},
                "pair": {"down": {"type": "FIELDS", "fields": ["a"]}},
                "dead": {"down": {"type": "SHUFFLE"}},
                "direct": {"chosen": {"type": "DIRECT"}},
            },
            **context,
        },
    }
    return {**frame, "pyshell": list(features)} if features else frame


def encode(*frames):
    return "".join(f"{json.dumps(frame)}\nend\n" for frame in frames).encode()


def tuple_frame(tup_id, *values):
    return {"id": str(tup_id), "comp": "up", "stream": "default", "task": 1, "tuple": list(values)}


HEARTBEAT = {"id": "0", "comp": None, "stream": "__heartbeat", "task": -1, "tuple": []}


class Piped:
    """Runs `source`, which defines the class `It`. Like a stock host, it leaves stderr unread."""

    def __init__(self, folder, source, conf=None, features=(), start="It().run()", greet=True):
        script = folder / "component.py"
        script.write_text(
            f"import os, sys, time\nfrom pyshell import *\n{textwrap.dedent(source)}\n{start}\n"
        )
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [sys.executable, script], stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, bufsize=0
        )
        self.seen = []
        self._unread = b""
        if greet:
            self.send(handshake(folder, conf, features))
            assert self.read() == {"pid": self.process.pid}
            self.seen.clear()

    def write(self, data):
        rest = memoryview(data)
        while rest:
            rest = rest[self.process.stdin.write(rest) :]

    def send(self, *frames):
        self.write(encode(*frames))

    def read(self):
        """The next frame, or None at the end."""
        deadline = time.monotonic() + PATIENCE
        while b"\nend\n" not in self._unread:
            ready, _, _ = select.select([self.process.stdout], [], [], max(0, deadline - time.monotonic()))
            assert ready, f"no frame came after {self.seen[-5:]}"
            data = os.read(self.process.stdout.fileno(), 2**20)
            if not data:
                return None
            self._unread += data
        text, _, self._unread = self._unread.partition(b"\nend\n")
        self.seen.append(json.loads(text))
        return self.seen[-1]

    def until(self, command, **members):
        while (frame := self.read()) is not None:
            if {"command": command, **members}.items() <= frame.items():
                return frame
        raise AssertionError(f"no {command} {members} in {self.seen[-5:]}: {self.process.stderr.read()}")

    def turn(self, command, message_id=""):
        """One spout turn; returns its emits."""
        start = len(self.seen)
        self.send({"command": command, "id": message_id})
        self.until("sync")
        return [frame for frame in self.seen[start:] if frame["command"] == "emit"]

    def wait(self):
        """Reads to the end, and returns the exit status."""
        while self.read() is not None:
            pass
        return self.process.wait(PATIENCE)

    def finish(self):
        self.process.stdin.close()
        return self.wait()

    def all(self, command, member):
        return [frame[member] for frame in self.seen if frame["command"] == command]

    def close(self):
        self.process.kill()
        with suppress(BrokenPipeError), self.process:
            pass
