"""Small projects and wheels to build jars from."""

import json
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

from tests.support.pipes import encode, handshake, tuple_frame

TOPOLOGY = """
from pyshell import *

class Up(Spout):
    outputs = ["x"]

class It(Bolt):
    outputs = ["x"]
    def process(self, tup):
        self.emit([answer(tup["x"])])

topology = Topology("small")
topology.bolt("it", It(), inputs=topology.spout("up", Up()).shuffle())
"""


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
    return root


def write_wheel(folder, name, files=None, version="1.0", tag="py3-none-any", requires=()):
    info = f"{name}-{version}.dist-info"
    dependencies = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        **(files or {f"{name}.py": f"NAME = {name!r}\n"}),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{dependencies}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for entry, text in files.items():
            wheel.writestr(entry, text)
    return path


def pyshell(*argv, cwd=None):
    command = [Path(sys.executable).with_name("pyshell"), *map(str, argv)]
    return subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8")


def one_tuple_through(resources, script, value, python=sys.executable):
    """Starts the script as Storm would, but with nothing installed. Returns its frames and its stderr."""
    result = subprocess.run(
        [python, "-S", script],
        cwd=resources,
        input=encode(handshake(resources.parent), tuple_frame(1, value)),
        capture_output=True,
        timeout=120,
    )
    return [json.loads(text) for text in result.stdout.split(b"\nend\n")[:-1]], result.stderr.decode()


def emitted(frames):
    return [frame["tuple"] for frame in frames if frame.get("command") == "emit"]
