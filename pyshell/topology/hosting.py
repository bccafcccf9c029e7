"""How Storm starts a Python component. A submit and the Flux export must agree on it."""

import json

from pyshell.topology.graph import Node

LAUNCHER = "pyshell_launcher.py"
HOST_CLASSES = {"spout": "pyshell.hosts.SpoutHost", "bolt": "pyshell.hosts.BoltHost"}


def host_argument(node: Node, python: str) -> str:
    """The one constructor argument of our hosts."""
    streams = {name: {"fields": each.fields, "direct": each.direct} for name, each in node.streams.items()}
    return json.dumps({"command": [python, LAUNCHER], "streams": streams, "config": node.config})
