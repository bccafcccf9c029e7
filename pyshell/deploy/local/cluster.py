"""Starts the JVM that holds the LocalCluster."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyshell import jvm
from pyshell.deploy.credentials import submit_options
from pyshell.deploy.local.storm_log import LAUNCHER
from pyshell.deploy.release import Release
from pyshell.deploy.structs import components, language, to_bytes
from pyshell.resources._pyshell import TAKEN_OVER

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
    release: Release, secrets: Mapping[str, str], jar: Path, monitor: str, own_java: bool, verbose: bool
) -> subprocess.Popen[bytes]:
    """Storm keeps its files beside `jar`, logs to the process's stdout, and stops when its stdin closes.

    `own_java` says that the jar may hold Java of the user's.
    """
    folder, config = jar.parent, release.config
    storm = jvm.storm_jars()
    launcher = jvm.compile_java(SOURCES, storm)
    if not own_java:  # Only Nimbus's TLS needs it, and checking its signature takes a second.
        storm = [path for path in storm if "bouncycastle" not in path.parts]
    (folder / "conf.json").write_text(json.dumps(config))
    (folder / "topology.thrift").write_bytes(to_bytes(release.structure))
    (folder / "options.thrift").write_bytes(to_bytes(submit_options(secrets)))
    other_shells = "shell" in map(language, components(release.structure).values())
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
        *(folder, release.name, config.get("topology.workers") or 1, grace_seconds(config)),
    ]
    return subprocess.Popen(
        list(map(str, command)),
        env={key: str(value) for key, value in environment.items()},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # Ctrl-C is ours to handle.
    )
