import sys

import pytest

from pyshell import UsageError
from pyshell.topology import load_topology
from pyshell.topology.loader import project_root
from tests.support.projects import write_files

SMALL = "import sys\nfrom pyshell import *\n{0} = Topology({1})\n{0}.spout('s', Spout())\n"


@pytest.fixture(autouse=True)
def own_import_state(mocker):
    mocker.patch.object(sys, "path", list(sys.path))
    mocker.patch.object(sys, "argv", list(sys.argv))
    mocker.patch.dict(sys.modules)


def load(folder, source, *args, name="flow.py"):
    return load_topology(write_files(folder, {name: source}) / name, args)


def test_the_file_sees_args_and_its_neighbours_as_a_script_would(tmp_path):
    write_files(tmp_path, {"helper.py": "NAME = 'near'", "src/packaged.py": "NAME = 'src'"})
    source = "import helper, packaged\n" + SMALL.format(
        "any_name", "helper.NAME + packaged.NAME + sys.argv[1]"
    )
    assert load(tmp_path, source, "-é").name == "nearsrc-é"


def test_a_file_saved_with_a_bom_and_crlf_loads(tmp_path):
    source = SMALL.format("topology", "'词'").replace("\n", "\r\n").encode("utf-8-sig")
    assert load(tmp_path, source).name == "词"


def test_a_file_named_after_a_standard_module_does_not_replace_it(tmp_path):
    import queue

    load(tmp_path, SMALL.format("topology", "'t'"), name="queue.py")
    assert sys.modules["queue"] is queue


def test_of_several_topologies_the_one_called_topology_is_used(tmp_path):
    assert load(tmp_path, SMALL.format("a", "'a'") + SMALL.format("topology", "'b'")).name == "b"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "holds no topology"),
        ("from pyshell import Topology\nt = Topology('t')", "has no spout"),
        (SMALL.format("a", "'a'") + SMALL.format("b", "'b'"), r"several topologies \(a, b\)"),
    ],
)
def test_a_file_without_one_whole_topology_is_refused(tmp_path, source, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, source)


@pytest.mark.parametrize(
    ("others", "file", "root"),
    [
        (["pyproject.toml", "a/__init__.py", "a/b/__init__.py"], "a/b/flow.py", "."),
        (["requirements.txt", "src/a/__init__.py"], "src/a/flow.py", "."),
        (["pyproject.toml", "a/__init__.py", "a/requirements.txt"], "a/flow.py", "a"),
        (["pyproject.toml"], "a/flow.py", "a"),
        (["a/__init__.py"], "a/flow.py", "a"),
    ],
)
def test_the_project_reaches_above_the_files_folder_only_around_a_package(tmp_path, others, file, root):
    write_files(tmp_path, dict.fromkeys([*others, file], ""))
    assert project_root(tmp_path / file, None) == tmp_path / root
