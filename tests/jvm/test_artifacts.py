import functools
import hashlib
import http.server
import os
import signal
import socket
import subprocess
import sys
import threading

import pytest

from pyshell import jvm
from pyshell.errors import PyshellError

CONTENT = b"the bytes of a jar" * 10


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A Maven repository on loopback that holds one jar, and a cache that holds none."""
    (tmp_path / "mirror/group").mkdir(parents=True)
    (tmp_path / "mirror/group/one.jar").write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "log_message", lambda *args: None)
    monkeypatch.setattr("pyshell.jvm.artifacts.cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr("pyshell.jvm.artifacts.RETRIES", 0)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("PYSHELL_MAVEN_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


@pytest.fixture
def lock(tmp_path):
    path = tmp_path / "one.lock"
    path.write_text(f"# jar group:one:1\ngroup/one.jar {hashlib.sha256(CONTENT).hexdigest()}\n")
    return path


def go_offline(mirror):
    mirror.shutdown()
    mirror.server_close()


def test_the_first_fetch_shows_progress_and_later_ones_need_no_network(mirror, lock, capsys):
    (jar,) = jvm.fetch(lock)
    assert jar.read_bytes() == CONTENT
    assert "1/1" in capsys.readouterr().err
    go_offline(mirror)
    assert jvm.fetch(lock) == [jar]
    assert capsys.readouterr() == ("", "")


def test_a_jar_damaged_in_the_cache_is_fetched_again(mirror, lock):
    jvm.fetch(lock)[0].write_bytes(b"half")
    assert jvm.fetch(lock)[0].read_bytes() == CONTENT


def test_a_download_with_the_wrong_checksum_is_refused_and_not_kept(mirror, lock, tmp_path):
    (tmp_path / "mirror/group/one.jar").write_bytes(b"something else")
    with pytest.raises(PyshellError, match="checksum"):
        jvm.fetch(lock)
    assert not list((tmp_path / "cache").rglob("*.jar"))


def test_a_failed_download_names_its_cause_and_the_mirror_setting(mirror, lock, tmp_path):
    (tmp_path / "mirror/group/one.jar").unlink()
    with pytest.raises(PyshellError, match=r"one\.jar \(HTTP 404\).*PYSHELL_MAVEN_MIRROR"):
        jvm.fetch(lock)
    go_offline(mirror)
    with pytest.raises(PyshellError, match=r"no connection.*PYSHELL_MAVEN_MIRROR"):
        jvm.fetch(lock)


def test_a_cache_that_cannot_be_written_is_named(mirror, lock, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(PyshellError, match=r"Cannot keep .* in .*cache"):
        jvm.fetch(lock)


def fetching(lock, tmp_path, first="", **environment):
    code = f"import pathlib, pyshell.jvm; {first}; pyshell.jvm.fetch(pathlib.Path({str(lock)!r}))"
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache"), **environment}
    return subprocess.Popen([sys.executable, "-Bc", code], env=environment, stderr=subprocess.PIPE, text=True)


def test_a_cache_with_no_room_is_not_blamed_on_the_network(mirror, lock, tmp_path):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    last_line = fetching(lock, tmp_path, no_room).communicate()[1].splitlines()[-1]
    assert "Cannot keep Java's files in" in last_line
    assert "File too large" in last_line


def test_ctrl_c_ends_a_fetch_that_the_mirror_never_answers(lock, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with fetching(lock, tmp_path, "pass", PYSHELL_MAVEN_MIRROR=url) as process, silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.wait(25) == -signal.SIGINT  # The download itself gives up after 30 s.
