from journal import note

from pyshell import Spout, Topology


class Stillborn(Spout):
    def initialize(self, conf, context):
        note(self, "tried")
        raise ConnectionError("no database")


topology = Topology("stillborn", {"pyshell.max.restarts": 2})
topology.spout("stillborn", Stillborn())
