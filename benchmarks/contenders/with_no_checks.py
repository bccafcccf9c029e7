#!/usr/bin/env python3
"""A limit: bare ujson loops with no checks, no cache and one write per read."""

import os
import sys
from collections import Counter

from load import LAST_WORD, Load, save
from ujson import dumps, loads

EMIT = '{"command":"emit","need_task_ids":false,'
SYNC = '{"command":"sync"}\nend\n'
role, out, load, counts = sys.argv[1], [], Load(), Counter()


def reads():
    rest = b""
    while data := os.read(0, 2**16):
        *frames, rest = (rest + data).split(b"\nend\n")
        yield from map(loads, frames)
        sys.stdout.buffer.write("".join(out).encode())
        sys.stdout.buffer.flush()
        out.clear()


frames = reads()
open(os.path.join(next(frames)["pidDir"], str(os.getpid())), "w").close()
out.append(f'{{"pid":{os.getpid()}}}\nend\n')
for frame in frames:
    if role == "spout":
        if frame["command"] == "next":
            out += [f'{EMIT}"id":"{each}","tuple":{dumps(row)}}}\nend\n' for each, row in load.due()]
        elif frame["command"] == "ack":
            load.on_ack(frame["id"])
        out.append(SYNC)
    elif frame["task"] == -1:
        out.append(SYNC)
    else:
        text, tup_id = frame["tuple"][0], frame["id"]
        if role == "count":
            counts[text] += 1
            if text == LAST_WORD:
                save("counts.json", counts)
        else:
            for word in text.split(" ") if role == "split" else [text]:
                out.append(f'{EMIT}"anchors":["{tup_id}"],"tuple":[{dumps(word)}]}}\nend\n')
        out.append(f'{{"command":"ack","id":"{tup_id}"}}\nend\n')
