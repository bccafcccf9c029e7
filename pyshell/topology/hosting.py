"""How Storm starts a Python component. A submit and the Flux export must agree on it."""

import json
from collections.abc import Mapping
from typing import Any

from pyshell.components import Component
from pyshell.topology.config import KRYO_REGISTER, SKIP_MISSING
from pyshell.topology.foreign import JavaObject
from pyshell.topology.graph import Input, Node

LAUNCHER = "pyshell_launcher.py"
HOST_CLASSES = {"spout": "pyshell.hosts.SpoutHost", "bolt": "pyshell.hosts.BoltHost"}
KEY_GROUPING = "pyshell.hosts.KeyGrouping"
PACKED_VALUE = "pyshell.hosts.Packed"
MEMORY_KEY = "pyshell.memory.mb"
DEFAULT_MEMORY_MB = 128
OFF_HEAP_KEY = "topology.component.resources.offheap.memory.mb"
# What the stock hosts make of lists, dicts and long floats. Unregistered, each halts a worker that sends it
# to another. A given Storm has only one of the two JSON packages.
_KRYO_CLASSES = (
    "java.math.BigDecimal",
    "org.apache.storm.shade.net.minidev.json.JSONArray",
    "org.apache.storm.shade.net.minidev.json.JSONObject",
    "org.apache.storm.shade.org.json.simple.JSONArray",
    "org.apache.storm.shade.org.json.simple.JSONObject",
)


def host_argument(node: Node, python: str) -> str:
    """The one constructor argument of our hosts."""
    streams = {name: {"fields": each.fields, "direct": each.direct} for name, each in node.streams.items()}
    return json.dumps({"command": [python, LAUNCHER], "streams": streams, "config": node.config})


def hosted_inputs(node: Node, stock_hosts: bool) -> list[Input]:
    """Storm groups on Java's hash, which tells 1 from 1.0. So for Python we group by Python's equality."""
    if stock_hosts or not isinstance(node.component, Component):
        return list(node.inputs)
    return [_by_key(each) if each.grouping == "fields" else each for each in node.inputs]


def _by_key(subscription: Input) -> Input:
    grouping = JavaObject(KEY_GROUPING, json.dumps({"fields": subscription.fields}))
    return Input(subscription.source, subscription.stream, "custom", custom=grouping)


def hosted_config(
    own: Mapping[str, Any], executors: int, python: bool, topology: Mapping[str, Any], our_host: bool = False
) -> dict[str, Any]:
    """The config of a component that is a subprocess, given its `own` and the `topology`'s final one."""
    # Nimbus adds a component's registrations to the cluster's, whereas a topology's replace them.
    theirs = own.get(KRYO_REGISTER) or []
    theirs = [theirs] if isinstance(theirs, str | dict) else list(theirs)
    named = {name for entry in theirs for name in (entry if isinstance(entry, dict) else [entry])}
    # A worker that may skip nothing would halt on the JSON package that its Storm lacks.
    ours = [name for name in _KRYO_CLASSES if topology.get(SKIP_MISSING) or ".shade." not in name]
    ours += [PACKED_VALUE] if our_host else []
    config = {**own, KRYO_REGISTER: theirs + [name for name in ours if name not in named]}

    settings = {**topology, **own}
    if python and OFF_HEAP_KEY not in own and (MEMORY_KEY in own or OFF_HEAP_KEY not in topology):
        # The scheduler counts by executor, and each of an executor's tasks is a process.
        processes = -(-(settings.get("topology.tasks") or executors) // executors)
        megabytes = settings.get(MEMORY_KEY)
        config[OFF_HEAP_KEY] = float(processes * (DEFAULT_MEMORY_MB if megabytes is None else megabytes))
    return config
