"""Puts the jar's libraries that fit this interpreter on the import path.

Any Python 3 must get far enough to say that it does not fit, so the syntax here is that of 3.6.
"""

import json
import os
import site
import stat
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Optional

ROOT = os.path.dirname(os.path.abspath(__file__))
LIBRARY = os.path.join(ROOT, "_pyshell_lib")
# Inherited, so that a component's child processes leave the standard streams alone.
TAKEN_OVER = "PYSHELL_TAKEN_OVER"
TOO_OLD = sys.version_info < (3, 10)

manifest: "dict[str, Any]" = {}
folders: "list[str]" = []
bypassed: "set[str]" = set()


class BundledFinder:
    """Imports the bundled packages, in place of the stubs with their names beside this file."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "Optional[ModuleSpec]":  # noqa: UP045
        return PathFinder.find_spec(name, folders) if name in bypassed else None


def this_target() -> str:
    """Names what decides whether a native wheel loads here."""
    system = sys.platform
    if system == "linux":
        try:
            system = "linux-gnu" if os.confstr("CS_GNU_LIBC_VERSION") else "linux-musl"
        except (ValueError, OSError):
            system = "linux-musl"
    version = f"{sys.version_info[0]}.{sys.version_info[1]}{'t' if 't' in sys.abiflags else ''}"
    machine = os.uname().machine.replace("arm64", "aarch64")
    return f"{sys.implementation.name}-{version}-{machine}-{system}"


def activate() -> "dict[str, Any]":
    """Returns the manifest, or exits with the reason why this interpreter cannot run what was built."""
    if folders:
        return manifest
    with open(os.path.join(LIBRARY, "manifest.json"), encoding="utf-8") as file:
        manifest.update(json.load(file))
    target = this_target()
    fits = target in manifest["targets"]
    if TOO_OLD or not (fits or manifest["own_packages"]):
        sys.exit(describe_mismatch(target))
    if manifest["own_packages"] and PathFinder.find_spec("ormsgpack"):
        import_module("ormsgpack")  # The version that the user chose, before ours hides it.
    try:
        restore_files()
    except (OSError, KeyError) as error:
        print(f"pyshell: cannot restore a file that Storm unpacked wrongly: {error}", file=sys.stderr)
    folders.extend(os.path.join(LIBRARY, name) for name in ["common", target][: 1 + fits])
    # As in a virtual environment: after the standard library, before whatever is installed.
    installed = [index for index, entry in enumerate(sys.path) if entry.endswith("-packages")]
    position = min(installed, default=len(sys.path))
    sys.path[position:position] = folders
    # Skip pyshell: its stub also redirects stdout.
    bypassed.update(set(manifest["stand_ins"]) - {"pyshell"})
    sys.meta_path.insert(0, BundledFinder())
    site.addsitedir(folders[-1])  # For its .pth files.
    programs = os.path.join(folders[-1], "bin")
    if os.path.isdir(programs):
        os.environ["PATH"] = programs + os.pathsep + os.environ.get("PATH", os.defpath)
    return manifest


def restore_files() -> None:
    """Storm unpacks without execute bits, and a supervisor with no UTF-8 locale garbles non-ASCII names."""
    lost = [name for name in manifest["non_ascii"] if not os.path.lexists(os.path.join(ROOT, name))]
    if lost:
        import zipfile

        with zipfile.ZipFile(os.path.join(os.path.realpath(ROOT), os.pardir, "stormjar.jar")) as jar:
            for name in lost:
                # Other tasks are doing the same, and none may see half a file.
                entry = jar.getinfo("resources/" + name)
                entry.filename = f"partial-{os.urandom(8).hex()}"
                os.makedirs(os.path.dirname(os.path.join(ROOT, name)), exist_ok=True)
                os.replace(jar.extract(entry, LIBRARY), os.path.join(ROOT, name))
    for name in manifest["programs"]:
        path = os.path.join(ROOT, name)
        if os.path.exists(path) and not os.access(path, os.X_OK):
            mode = os.stat(path).st_mode
            os.chmod(path, mode | (mode & 0o444) >> 2)


def describe_mismatch(target: str) -> str:
    implementation, version, machine, system = target.split("-", 3)
    platforms = {"linux-gnu": "manylinux_2_28", "linux-musl": "unknown-linux-musl", "darwin": "apple-darwin"}
    if TOO_OLD:
        remedy = "Install Python 3.10 or newer on the workers, and name it with --python PATH"
    elif implementation == "cpython" and system in platforms and not version.endswith("t"):
        remedy = f"Rebuild with --python-version {version} --platform {machine}-{platforms[system]}"
    else:
        remedy = "Install the dependencies, ormsgpack and ujson there, and rebuild with --python PATH alone"
    return (
        f"pyshell: this jar holds dependencies for {', '.join(manifest['targets'])}, "
        f"but {sys.executable} on {os.uname().nodename} is {target}. {remedy}."
    )


def stand_in_for(name: str) -> None:
    """Replaces the calling stub with the bundled package, so that a plain script can import in any order."""
    activate()
    under_storm = TAKEN_OVER not in os.environ and stat.S_ISFIFO(os.fstat(0).st_mode)
    bypassed.add(name)
    del sys.modules[name]
    import_module(name)
    if name == "pyshell" and under_storm:
        os.environ[TAKEN_OVER] = "1"
        import_module("pyshell.runtime.pipes").take_over()
