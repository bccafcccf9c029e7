"""The same windows with Quix Streams' exactly-once state."""

from marks import FOLDER, PLAN, mark
from quixstreams import Application

MARKS, total = set(PLAN["marks"]), 0


def amount(reading):
    if reading["number"] in MARKS:
        mark(reading["number"], None)
    return reading["amount"]


def check(window):
    global total
    total += window["value"]
    if total == PLAN["total"]:
        mark("closed", total)


settings = {"auto_offset_reset": "earliest", "processing_guarantee": "exactly-once"}
app = Application(PLAN["servers"], consumer_group=PLAN["group"], state_dir=FOLDER / "quix", **settings)
topic = app.topic(PLAN["topic"], timestamp_extractor=lambda reading, *_: int(reading["time"] * 1000))
app.dataframe(topic).apply(amount).tumbling_window(PLAN["seconds"] * 1000).sum().final().update(check)
app.run()
