"""Runs a topology file, the same way on the user's machine and in a worker."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType

from pyshell.errors import UsageError
from pyshell.topology.graph import Topology


def load_topology(
    path: str | os.PathLike[str], args: Sequence[str] = (), project: str | os.PathLike[str] | None = None
) -> Topology:
    """The file's one Topology. As for a script, `sys.argv` and `sys.path` are set and stay so."""
    shown, file = os.fspath(path), os.path.abspath(path)
    if not os.path.isfile(file):
        raise UsageError(f"There is no topology file at {shown}.")
    root = os.path.dirname(file) if project is None else os.path.abspath(project)
    folders = dict.fromkeys([os.path.dirname(file), root, os.path.join(root, "src")])
    sys.path[:] = [*filter(os.path.isdir, folders), *(entry for entry in sys.path if entry not in folders)]
    sys.argv = [file, *args]

    # Under its own name, so that pickle and multiprocessing find what it defines.
    name = os.path.splitext(os.path.basename(file))[0]
    if name in sys.stdlib_module_names or name == "pyshell":
        name = f"{name}_topology"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = file
    loader = SourceFileLoader(name, file)
    exec(loader.source_to_code(loader.get_data(file), file), vars(module))

    found = {value: key for key, value in vars(module).items() if isinstance(value, Topology)}
    if not found:
        raise UsageError(
            f"{shown} holds no topology: write `topology = Topology(NAME)` at its top level, "
            "outside any function and any `if __name__ == '__main__'`."
        )
    topology = getattr(module, "topology", None)
    if not isinstance(topology, Topology):
        if len(found) > 1:
            names = ", ".join(found.values())
            raise UsageError(f"{shown} holds several topologies ({names}): call the one to use `topology`.")
        (topology,) = found
    if not any(node.kind == "spout" for node in topology.nodes.values()):
        raise UsageError(
            f"Topology {topology.name!r} has no spout: add one with topology.spout(NAME, SPOUT)."
        )
    return topology
