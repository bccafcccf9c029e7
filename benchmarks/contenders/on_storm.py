"""The topology that every contender runs in."""

import os

from with_pyshell import Count, Sentences, Split

from pyshell.topology import JavaComponent, ShellComponent, Topology

PEER = os.environ["BENCH_PEER"]


def component(role, ours):
    if not PEER:
        return ours
    if PEER == "java":
        return JavaComponent(f"Native${type(ours).__name__}", outputs=ours.outputs)
    return ShellComponent(PEER, role, outputs=ours.outputs)


topology = Topology("benchmark", {"topology.testing.always.try.serialize": False})
sentences = topology.spout("spout", component("spout", Sentences()))
words = topology.bolt("split", component("split", Split()), inputs=sentences.shuffle())
topology.bolt("count", component("count", Count()), inputs=words.fields("word"))
