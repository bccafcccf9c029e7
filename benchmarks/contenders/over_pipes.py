"""Gives the launcher each component that is measured over pipes."""

from with_pyshell import Change, Pass, Sentences, Split

from pyshell.topology import Topology

topology = Topology("benchmark")
sentences = topology.spout("spout", Sentences())
topology.bolt("pass", Pass(), inputs=sentences.shuffle())
topology.bolt("split", Split(), inputs=sentences.shuffle())
topology.bolt("change", Change(), inputs=sentences.shuffle())
