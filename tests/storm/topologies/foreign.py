"""A multilang bolt that is not pyshell's. Its first process never answers, and its second writes garbage."""

import json
import os
import sys
import time
from pathlib import Path

with Path(sys.argv[1], "foreign").open("a") as lives:
    life = lives.tell()
    lives.write(".")
if life == 0:
    time.sleep(600)


def send(**frame):
    print(json.dumps(frame), "end", sep="\n", flush=True)


for frame in (json.loads(line) for line in sys.stdin if line != "end\n"):
    if "pidDir" in frame:
        send(pid=os.getpid())
    elif life == 1:
        print("hello", flush=True)
    elif frame["task"] == -1:
        send(command="sync")
    else:
        send(command="metrics", name="unknown", params=1)
        send(command="ack", id=frame["id"])
