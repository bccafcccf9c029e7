"""The same sums with Quix Streams' exactly-once state."""

from marks import FOLDER, PLAN, mark
from quixstreams import Application

MARKS = set(PLAN["marks"])


def add(order, state):
    total = state.get("total", 0) + order["amount"]
    state.set("total", total)
    if order["number"] in MARKS:
        mark(order["number"], total)


app = Application(
    PLAN["servers"],
    consumer_group=PLAN["group"],
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    state_dir=FOLDER / "quix",
)
app.dataframe(app.topic(PLAN["topic"], value_deserializer="json")).update(add, stateful=True)
app.run()
