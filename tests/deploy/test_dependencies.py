"""Against an index of the test's own."""

import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from pyshell import PyshellError, UsageError
from pyshell.deploy.dependencies import install, requirements_file
from pyshell.deploy.targets import worker_targets
from tests.support.projects import write_files, write_wheel

LINUX = "x86_64-manylinux_2_28"
CODECS = {"msgpack", "ujson"}
PYPROJECT = "[project]\r\nname = 'p'\r\nversion = '1'\r\ndependencies = [{}]\r\n"


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """The paths that the index has been asked for."""
    root, paths = tmp_path / "index", []

    def publish(name, version="1.0", **details):
        write_wheel(root / name.replace("_", "-"), name, version=version, **details)

    publish("ujson", "99.0")
    publish("msgpack", "1.0.2")
    publish("msgpack", "99.0")
    publish("pika", "1.9")
    publish("confluent_kafka", "99.0")
    publish("backport")
    publish("plain", requires=["backport; python_version < '3.11'"])
    publish("plugin", requires=["pyshell", "PyShell_Storm>=0.1"])
    publish(
        "tool", files={"tool.py": "", "tool-1.0.dist-info/entry_points.txt": "[console_scripts]\nt=tool:t"}
    )
    for tag in ("cp312-cp312-manylinux_2_17_x86_64", "cp312-cp312-manylinux_2_17_aarch64"):
        publish("native", files={f"native/{tag}.so": ""}, tag=tag)

    class Index(SimpleHTTPRequestHandler):
        def log_request(self, *details):
            paths.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), lambda *call: Index(*call, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        yield paths
        server.shutdown()


@pytest.fixture
def tree(tmp_path, asked):
    def installed(files, version="3.12", platform=LINUX, prefer_cache=False):
        root = write_files(tmp_path / "my project", files)
        (target,) = worker_targets([version], [platform])
        folder = Path(tempfile.mkdtemp(prefix="a b", dir=tmp_path), "new")
        return install(requirements_file(root), target, folder, prefer_cache)

    return installed


def modules(files):
    """Besides the codecs, which every tree must have."""
    found = {name.removesuffix(".py") for name in files if name.endswith(".py")}
    assert found >= CODECS
    return sorted(found - CODECS)


def test_a_users_own_pin_of_a_codec_is_kept(tree):
    assert "msgpack-1.0.2.dist-info/METADATA" in tree({"requirements.txt": "msgpack==1.0.2"})


def test_markers_are_judged_by_the_workers_python(tree):
    assert modules(tree({"requirements.txt": "plain"}, "3.10")) == ["backport", "plain"]
    assert modules(tree({"requirements.txt": "plain"}, "3.13")) == ["plain"]


def test_a_native_wheel_is_chosen_for_the_workers_platform(tree):
    files = tree({"requirements.txt": "native"}, platform="aarch64-manylinux_2_28")
    assert [name for name in files if name.endswith(".so")] == [
        "native/cp312-cp312-manylinux_2_17_aarch64.so"
    ]


def test_a_dependency_with_no_wheel_for_the_workers_is_named_with_them(tree):
    with pytest.raises(PyshellError, match=rf"(?s)Python 3\.13 on {LINUX}.*native.*--python-version"):
        tree({"requirements.txt": "plain\nnative"}, "3.13")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"requirements.txt": "pyshell\npyshell-storm==0.1.0\nplugin"}, ["plugin"]),
        (
            {"requirements.txt": b"\xef\xbb\xbfPyShell_Storm[kafka, rabbitmq]\r\n\r\n"},
            ["confluent_kafka", "pika"],
        ),
        (
            {"requirements.txt": "-r more/a.txt\n# pyshell[kafka]", "more/a.txt": "pyshell[rabbitmq]"},
            ["pika"],
        ),
        ({"requirements.txt": "pyshell-storm[rabbitmq] @ file:///no/such/clone"}, ["pika"]),
        ({"pyproject.toml": PYPROJECT.format("'pyshell-storm[rabbitmq]', 'plain'")}, ["pika", "plain"]),
        ({"pyproject.toml": PYPROJECT.format("'plain'").encode("utf-8-sig")}, ["plain"]),
        ({"pyproject.toml": "[tool.ruff]"}, []),
    ],
)
def test_no_index_hears_of_pyshell_and_its_extras_bring_their_clients(tree, asked, files, expected):
    assert modules(tree(files)) == expected
    assert "/ujson/" in asked
    assert not [path for path in asked if "pyshell" in path.lower()]


def test_a_second_local_build_asks_the_index_nothing(tree, asked):
    first = tree({"requirements.txt": "plain"}, prefer_cache=True)
    assert "/plain/" in asked
    asked.clear()
    assert tree({}, prefer_cache=True).keys() == first.keys()
    assert asked == []


def test_the_tree_says_nothing_of_the_machine_that_built_it(tree, tmp_path):
    write_wheel(tmp_path / "my project", "local")
    files = tree({"requirements.txt": "tool\n./local-1.0-py3-none-any.whl"})
    assert modules(files) == ["local", "tool"]
    contents = b"".join(path.read_bytes() for path in files.values())
    assert not [trace for trace in (b"#!", b"bin/", b"file:", b"direct_url") if trace in contents]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"requirements.txt": "pyshell[kafak]"}, "no extra 'kafak': it has kafka, rabbitmq"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\nplain = '*'"}, "poetry export"),
        ({"pyproject.toml": "[project"}, "Cannot read .*pyproject.toml"),
    ],
)
def test_dependencies_that_cannot_be_read_are_refused(tree, files, message):
    with pytest.raises(UsageError, match=message):
        tree(files)


@pytest.mark.parametrize(
    ("versions", "platforms", "message"),
    [
        (["3.9"], [], "3.10 or later"),
        (["3.1"], [], "3.10 or later"),
        ([], ["linux"], "write x86_64- or aarch64-"),
        (["3.12"], [LINUX, "x86_64-manylinux2014"], "name the older one"),
    ],
)
def test_workers_that_a_jar_cannot_serve_are_refused(versions, platforms, message):
    with pytest.raises(UsageError, match=message):
        worker_targets(versions, platforms)
