"""Imports point one way, and no modules import each other in a circle."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "pyshell"
LAYERS = ["protocol", "runtime", "components", "topology", "deploy", "cli"]


def imports_by_module():
    """Only those at the top level, and not those with which a package gathers its own modules."""
    return {
        ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): {
            node.module
            for node in ast.parse(file.read_bytes()).body
            if isinstance(node, ast.ImportFrom) and file.name != "__init__.py"
        }
        for file in PACKAGE.rglob("*.py")
    }


def layer(module):
    parts = module.split(".")
    return LAYERS.index(parts[1]) if parts[0] == "pyshell" and parts[1:] and parts[1] in LAYERS else None


def test_no_layer_imports_one_above_it():
    pairs = [(module, each) for module, imported in imports_by_module().items() for each in imported]
    layered = [pair for pair in pairs if None not in map(layer, pair)]
    assert layered and [pair for pair in layered if layer(pair[0]) < layer(pair[1])] == []


def test_there_is_no_import_cycle():
    order = list(graphlib.TopologicalSorter(imports_by_module()).static_order())
    assert order.index("pyshell.protocol.wire") < order.index("pyshell.components.loop")


def test_importing_pyshell_loads_no_codec_or_client_that_a_worker_may_lack_or_not_need():
    # On Python 3.14, `logging` itself loads `inspect`.
    script = "import sys, logging; before = {*sys.modules}; import pyshell; print(*{*sys.modules} - before)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    heavy = {"ormsgpack", "sqlite3", "psycopg", "asyncio", "thriftpy2", "click", "inspect", "socket"}
    assert heavy.isdisjoint(loaded.split())
