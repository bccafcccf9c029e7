"""Starts the JVM that holds the LocalCluster."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyshell import jvm
from pyshell.deploy.local.storm_log import LAUNCHER
from pyshell.deploy.resources import BuildOptions
from pyshell.deploy.structs import storm_topology, to_bytes
from pyshell.resources._pyshell import TAKEN_OVER
from pyshell.topology import ShellComponent, Topology

SOURCES = Path(jvm.__file__).with_name("local")

# A LocalCluster is more forgiving than a real one unless it is told otherwise.
LOCAL_DEFAULTS = {
    "topology.enable.message.timeouts": True,
    "topology.testing.always.try.serialize": True,
    "pyshell.max.restarts": 0,
}


def grace_seconds(config: Mapping[str, Any]) -> int:
    """How long the components may take to close, with a margin over what each allows itself."""
    return max(3, int(config.get("supervisor.worker.shutdown.sleep.secs") or 0)) + 4


def start_cluster(
    topology: Topology,
    config: Mapping[str, Any],
    jar: Path,
    monitor: str,
    options: BuildOptions,
    verbose: bool,
) -> subprocess.Popen[bytes]:
    """Storm keeps its files beside `jar`, logs to the process's stdout, and stops when its stdin closes."""
    folder = jar.parent
    storm = jvm.storm_jars()
    launcher = jvm.compile_java(SOURCES, storm)
    if not options.include_jars:  # Only Nimbus's TLS needs it, and checking its signature takes a second.
        storm = [path for path in storm if "bouncycastle" not in path.parts]
    (folder / "conf.json").write_text(json.dumps(config))
    (folder / "topology.thrift").write_bytes(
        to_bytes(storm_topology(topology, options.interpreter, options.stock_hosts))
    )
    other_shells = any(isinstance(node.component, ShellComponent) for node in topology.nodes.values())
    properties = {
        "java.io.tmpdir": folder,
        "log4j.configurationFile": (SOURCES / "log4j2.xml").as_uri(),
        "log4j2.disable.jmx": "true",
        "pyshell.storm.log.level": "info" if verbose else "error",
        "pyshell.shell.log.level": "info" if verbose or other_shells else "error",
        "stdout.encoding": "UTF-8",
        "stderr.encoding": "UTF-8",
        "zookeeper.forceSync": "no",
        "zookeeper.jmx.log4j.disable": "true",
        "zookeeper.preAllocSize": 64,
    }
    # A LocalCluster does not apply topology.environment.
    environment = {**os.environ, **(config.get("topology.environment") or {}), "PYSHELL_MONITOR": monitor}
    environment.pop(TAKEN_OVER, None)
    if sys.flags.utf8_mode:  # Python's answer to a C or missing locale, in which Java opens only ASCII names.
        environment["LC_ALL"] = "C.UTF-8"
    command = [
        *(jvm.java(), "-XX:-UsePerfData", *(f"-D{key}={value}" for key, value in properties.items())),
        # As on a real worker, Storm's classes come before the jar's.
        *("-cp", jvm.classpath([*storm, launcher, jar]), LAUNCHER),
        *(folder, topology.name, config.get("topology.workers") or 1, grace_seconds(config)),
    ]
    return subprocess.Popen(
        list(map(str, command)),
        env={key: str(value) for key, value in environment.items()},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # Ctrl-C is ours to handle.
    )
