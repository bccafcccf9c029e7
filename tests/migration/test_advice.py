"""A file that was written for an older library is told what to write here."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from pyshell import UsageError
from pyshell.deploy.user_code import load_project
from tests.support.cluster import pyshell
from tests.support.projects import write_files

LINES = "from pyshell import Spout, Topology\nclass Lines(Spout): pass\n"
CLASS = "class Words(Topology):\n    lines = Lines.spec()\n"


@pytest.fixture(autouse=True)
def own_import_state(mocker):
    mocker.patch.multiple(sys, path=list(sys.path), argv=list(sys.argv), dont_write_bytecode=True)
    mocker.patch.dict(sys.modules)


@pytest.mark.parametrize(
    ("name", "source", "advice"),
    [
        ("flow.py", "from streamparse import Grouping, Topology", 'topology.spout("lines", Lines())'),
        ("flow.py", "from pystorm.bolt import Bolt", "write `from pyshell`"),
        ("flow.py", "from pyleus.storm import SimpleBolt", "pyshell replaces pyleus"),
        ("flow.py", "from pyshell import Grouping", 'lines.fields("word")'),
        ("flow.py", "from pyshell import JavaSpout", "JavaComponent("),
        ("flow.py", "from pyshell.bolt import ShellBolt", "ShellComponent("),
        ("flow.py", "from pyshell.storm import Bolt", "import from pyshell itself"),
        ("flow.py", "from pyshell import Blot", "cannot import name 'Blot'"),
        ("flow.py", LINES + CLASS, "pyshell has no `.spec()`: write `topology = Topology("),
        ("flow.py", f"Topology = object\nclass Lines: spec = dict\n{CLASS}", "streamparse's Topology class"),
        ("pyleus_topology.yaml", "name: words\ntopology:\n  - spout:\n", "A topology is a Python file"),
    ],
)
def test_the_error_gives_the_replacement_and_no_false_lead(tmp_path, name, source, advice):
    with pytest.raises(UsageError) as refusal:
        load_project(write_files(tmp_path, {name: source}) / name)
    assert advice in str(refusal.value)
    assert "--project" not in str(refusal.value) and "requirements" not in str(refusal.value)


@pytest.fixture(scope="module")
def green(tmp_path_factory):
    folder = tmp_path_factory.mktemp("green")
    install = [find_uv_bin(), "pip", "install", "-q", "--python", sys.executable, "--target", folder]
    subprocess.run([*install, "gevent", "eventlet"], check=True)
    return {"PYTHONPATH": str(folder), "PYTHONWARNINGS": "ignore"}


@pytest.mark.parametrize(
    "patch", ["from gevent import monkey; monkey.patch_all()", "import eventlet; eventlet.monkey_patch()"]
)
def test_monkey_patching_is_refused_with_a_pointer_to_async_bolts(tmp_path, green, patch):
    write_files(tmp_path, {"flow.py": f"{patch}\n{LINES}t = Topology('t')\nt.spout('s', Lines())"})
    result = pyshell("jar", "flow.py", cwd=tmp_path, env=green)
    assert result.returncode == 1
    assert "use an AsyncBolt" in result.stderr and "Traceback" not in result.stderr
