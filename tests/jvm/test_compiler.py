import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pyshell import jvm
from pyshell.errors import PyshellError
from tests.support.projects import write_files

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


def test_the_hosts_libraries_work_under_names_that_no_other_version_has(tmp_path):
    files = jvm.host_files()
    classes = {name: data for name, data in files.items() if name.endswith(".class")}
    assert all(name.startswith("pyshell/") for name in classes)
    assert not [name for name, data in classes.items() if b"fasterxml/" in data or b"org/msgpack" in data]
    source = """
        import pyshell.msg.core.*;
        public class A {
            public static void main(String[] args) throws Exception {
                MessageBufferPacker out = MessagePack.newDefaultBufferPacker();
                out.packString("[2.5]");
                String text = MessagePack.newDefaultUnpacker(out.toByteArray()).unpackString();
                System.out.print(new pyshell.shade.jackson.core.JsonFactory().createParser(text).nextToken());
            }
        }
    """
    hosts = write_files(tmp_path / "hosts", files)
    program = jvm.compile_java(write_files(tmp_path / "source", {"A.java": source}), [hosts])
    result = subprocess.run([jvm.java(), "-cp", jvm.classpath([hosts, program]), "A"], capture_output=True)
    assert (result.stdout, result.stderr) == (b"START_ARRAY", b"")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")], ids=["gone", "empty"])
def test_a_class_that_a_cache_cleaner_has_damaged_is_compiled_again(tmp_path, damage):
    (tmp_path / "A.java").write_text("class A {} class B {}")
    compiled = jvm.compile_java(tmp_path, []) / "B.class"
    whole = compiled.read_bytes()
    damage(compiled)
    assert (jvm.compile_java(tmp_path, []) / "B.class").read_bytes() == whole


def test_a_cache_that_takes_no_classes_gets_a_sentence(tmp_path):
    write_files(tmp_path, {"A.java": "class A {}", "cache": ""})
    with pytest.raises(PyshellError, match=r"Cannot keep .*\(Not a directory\).*XDG_CACHE_HOME"):
        jvm.compile_java(tmp_path, [])
