import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from pyshell import jvm
from tests.support import wait_until

TOPOLOGIES = Path(__file__).with_name("topologies")


def java_jar(folder):
    """The Java components and groupings of these topologies."""
    classes = jvm.compile_java(Path(__file__).with_name("java"), jvm.storm_client_jars())
    return shutil.make_archive(folder / "java", "zip", classes)


class Journal:
    """What a topology's components have noted, beside the handle on its run."""

    def __init__(self, folder, run):
        self.folder, self.run = folder, run

    def find(self, **wanted):
        lines = [line for file in self.folder.glob("*.jsonl") for line in file.read_text().split("\n")[:-1]]
        entries = [entry for entry in map(json.loads, lines) if wanted.items() <= entry.items()]
        return sorted(entries, key=lambda entry: entry["time"])

    def wait_for(self, count=1, patience=180, **wanted):
        wait_until(lambda: len(self.find(**wanted)) >= count, patience, f"{count} of {wanted}")
        return self.find(**wanted)

    def signal(self, name):
        (self.folder / name).touch()


@pytest.fixture(scope="module", params=[False, True], ids=["our hosts", "stock hosts"])
def stock_hosts(request):
    return request.param


@pytest.fixture(scope="session")
def on_storm(cluster, tmp_path_factory):
    @contextmanager
    def run(name, **options):
        folder = tmp_path_factory.mktemp(name)
        with cluster.running(TOPOLOGIES / f"{name}.py", folder, **options) as running:
            yield Journal(folder, running)

    return run
