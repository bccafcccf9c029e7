"""Multilang with no library, as a component in another language speaks it."""

import json
import os
import sys


def send(**frame):
    print(json.dumps(frame), "end", sep="\n", flush=True)


for line in sys.stdin:
    if "pidDir" in line:
        send(pid=os.getpid())
        send(command="log", msg="logged by bare")
        send(command="error", msg="reported by bare")
    elif "__heartbeat" in line:
        send(command="sync")
