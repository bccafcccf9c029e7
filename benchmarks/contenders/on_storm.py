"""The topology that every contender runs in."""

import os

from load import WORK
from with_pyshell import Change, Count, Records, Sentences, Split, Sum

from pyshell.topology import JavaComponent, ShellComponent, Topology

PEER = os.environ["BENCH_PEER"]


def component(role, ours):
    if not PEER:
        return ours
    if PEER == "java":
        return JavaComponent(f"Native${type(ours).__name__}", outputs=ours.outputs)
    return ShellComponent(PEER, role, outputs=ours.outputs)


topology = Topology("benchmark", {"topology.testing.always.try.serialize": False})
if WORK == "words":
    sentences = topology.spout("spout", component("spout", Sentences()))
    words = topology.bolt("split", component("split", Split()), inputs=sentences.shuffle())
    topology.bolt("count", component("count", Count()), inputs=words.fields("word"))
else:
    records = topology.spout("spout", component("spout", Records()))
    changed = topology.bolt("change", component("change", Change()), inputs=records.shuffle())
    topology.bolt("sum", component("sum", Sum()), inputs=changed.fields("key"))
