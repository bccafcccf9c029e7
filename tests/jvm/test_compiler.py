from concurrent.futures import ThreadPoolExecutor

import pytest

from pyshell import jvm
from pyshell.errors import PyshellError

JAVA_8 = 52


@pytest.fixture(autouse=True)
def no_cached_classes(tmp_path, monkeypatch):
    monkeypatch.setattr("pyshell.jvm.compiler.cache_folder", lambda: tmp_path / "cache")


def test_racing_compiles_share_one_result_and_an_edit_gets_another(tmp_path):
    (tmp_path / "A.java").write_text("class A {}")
    with ThreadPoolExecutor() as pool:
        (classes,) = set(pool.map(lambda _: jvm.compile_java(tmp_path, []), range(2)))
    assert list(classes.parent.iterdir()) == [classes]
    (tmp_path / "A.java").write_text("class A { int edited; }")
    assert b"edited" in (jvm.compile_java(tmp_path, []) / "A.class").read_bytes()


def test_a_warning_is_an_error(tmp_path):
    (tmp_path / "A.java").write_text("import java.util.List; class A {}")
    with pytest.raises(PyshellError, match="never used"):
        jvm.compile_java(tmp_path, [])


def test_the_hosts_compile_to_the_same_java_8_classes_each_time(tmp_path, monkeypatch):
    files = jvm.host_files()
    monkeypatch.setattr("pyshell.jvm.compiler.cache_folder", lambda: tmp_path / "another")
    assert jvm.host_files() == files
    assert {"pyshell/hosts/BoltHost.class", "META-INF/licenses/jackson-core/LICENSE"} < set(files)
    assert {data[7] for name, data in files.items() if name.endswith(".class")} == {JAVA_8}
