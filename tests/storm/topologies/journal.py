"""How components tell a test what happened: lines of JSON in the folder that ARGS name."""

import json
import os
import sys
import time
from pathlib import Path

FOLDER = Path(sys.argv[1])


def note(component, event, **details):
    entry = {"component": component.component_name, "task": component.task_id, "event": event}
    entry |= {"time": time.time(), "pid": os.getpid(), "worker": os.getppid(), **details}
    with open(FOLDER / f"{os.getpid()}.jsonl", "a") as file:
        file.write(json.dumps(entry) + "\n")
