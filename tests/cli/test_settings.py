"""What -c, --config-file and --secret make of the user's words."""

import json
import zipfile
from dataclasses import replace

import pytest
import yaml
from click.testing import CliRunner

from pyshell import Spout, Topology, UsageError
from pyshell.cli import main
from pyshell.deploy.credentials import exposed_secrets, read_secrets, with_secrets
from pyshell.deploy.heap_limit import with_heap_limit
from pyshell.deploy.release import ENTRY, Release
from tests.support.projects import TOPOLOGY, pyshell, write_files

HEAP = "topology.worker.max.heap.size.mb"
EXPECTED = {"topology.workers": 2, "model.name": "é", "topology.environment": {"A": "b"}, "a.b": {"c": [1.5]}}


@pytest.fixture
def flux(tmp_path):
    def exported(files, *options):
        write_files(tmp_path, {"topology.py": TOPOLOGY, **files})
        named = [word for name in files for word in ("--config-file", name)]
        result = pyshell("flux", "topology.py", *options, *named, cwd=tmp_path)
        return result.stdout and yaml.safe_load(result.stdout)["config"], result.stderr

    return exported


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "topology: {workers: 2, environment: {A: b}}\nmodel.name: é\n\na.b: {c: [1.5]}"),
        ("a.toml", 'model.name = "é"\n"a.b" = {c = [1.5]}\n\n[topology]\nworkers = 2\nenvironment.A = "b"'),
    ],
)
def test_a_config_file_gives_storms_dotted_keys_even_with_a_bom_and_crlf(flux, name, text):
    config, said = flux({name: text.replace("\n", "\r\n").encode("utf-8-sig")})
    assert ({key: config.get(key) for key in EXPECTED}, said) == (EXPECTED, "")


def test_a_later_file_beats_an_earlier_one_and_c_beats_both(flux):
    config, _ = flux({"1.yml": "a: 1\nb: 1\nc: 1\nday: 2026-01-02", "2.toml": "b = 2\nc = 2"}, "-c", "c=3")
    assert [config[key] for key in ("a", "b", "c", "day")] == [1, 2, 3, "2026-01-02"]


def test_text_that_a_number_would_change_is_pointed_out(flux):
    files = {"a.yaml": "zip: 010\ncountry: NO\nfine: [true, 0.5]", "b.toml": "other = 2.50"}
    pairs = ["model.version=1.10", 'quoted="1.10"', "topology.stats.sample.rate=0.50", "rate=0.5"]
    config, said = flux(files, *(word for pair in pairs for word in ("-c", pair)))
    assert (config["model.version"], config["quoted"]) == (1.1, "1.10")
    assert [line.partition(". For text")[0] for line in said.splitlines()] == [
        "Warning: 010 in zip is read as 8",
        "Warning: NO in country is read as false",
        "Warning: 2.50 in other is read as 2.5",
        "Warning: 1.10 in model.version is read as 1.1",
    ]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "a: 1\npassword: hunter2: x", "Cannot read a.yaml, line 2"),
        ("a.yaml", "- a", "`KEY: VALUE`"),
        ("a.yaml", "a: !!python/name:os.system", "Cannot read a.yaml, line 1"),
        ("a.yaml", "a: &x [*x]", "Cannot read a.yaml"),
        ("a.toml", "a = ", "Cannot read a.toml"),
        ("a.toml", "topology.workers = 'two'", "topology.workers"),
    ],
)
def test_a_config_file_that_cannot_be_used_gets_one_sentence(flux, name, text, cause):
    config, said = flux({name: text})
    assert (config, said.count("\n")) == ("", 1)
    assert cause in said
    assert "hunter2" not in said


def release(config=None, own=None, stock_hosts=False):
    topology = Topology("t", config)
    topology.spout("s", Spout(), config=own)
    return Release.of(topology, "python3", stock_hosts).configured({})


@pytest.mark.parametrize(
    ("config", "warned"),
    [
        ({"db.password": "hunter2"}, True),
        ({"kafka": {"sasl.password": "hunter2"}}, True),
        ({"OPENAI_API_KEY": "hunter2"}, True),
        ({"urls": ["amqp://me:hunter2@host/"]}, True),
        ({"url": "jdbc:postgresql://db/shop?user=me&password=hunter2"}, True),
        ({"sasl.jaas.config": 'PlainLoginModule required username="me" password="hunter2";'}, True),
        ({"dsn": "password={secret:A} host=db"}, False),
        ({"db.password": "{secret:A}", "url": "amqp://me:{secret:A}@host:1/"}, False),
        ({"max.tokens": 5, "password.file": "/a", "use.token": True, "url": "http://a:80/b@c"}, False),
    ],
)
def test_a_setting_that_looks_like_a_secret_is_named_but_not_shown(config, warned):
    for warnings in (list(exposed_secrets(release(config))), list(exposed_secrets(release(own=config)))):
        assert len(warnings) == warned
        assert "hunter2" not in str(warnings)


def test_storms_list_of_credential_plugins_is_no_secret():
    assert not list(exposed_secrets(release({"topology.auto-credentials": ["a.AutoTGT"]})))


def test_a_secret_comes_from_the_environment_and_a_value_given_by_mistake_is_not_repeated(monkeypatch):
    monkeypatch.setenv("A", "é\n")
    monkeypatch.setenv("EMPTY", "")
    assert read_secrets(["A", "B=A"]) == {"A": "é\n", "B": "é\n"}
    for option in ("EMPTY", "A=hunter2", "hunter2!"):
        with pytest.raises(UsageError, match="environment") as refusal:
            read_secrets([option])
        assert "hunter2" not in str(refusal.value)


def test_a_secret_that_could_not_reach_its_component_is_refused_beforehand():
    with pytest.raises(UsageError, match=r"add --secret B\.$"):
        with_secrets(release(own={"url": "a://{secret:A}:{secret:B}@c"}), ["A"])
    with pytest.raises(UsageError, match="--stock-hosts"):
        with_secrets(release(stock_hosts=True), ["A"])


def jar_of(tmp_path, entries):
    with zipfile.ZipFile(tmp_path / "app.jar", "w") as jar:
        for name, content in entries.items():
            jar.writestr(name, content)
    return str(tmp_path / "app.jar")


@pytest.mark.parametrize(
    "verb", [["submit", "--nimbus", "localhost:1"], ["run"], ["graph"]], ids=lambda v: v[0]
)
@pytest.mark.parametrize(
    ("entries", "more", "cause"),
    [
        ({"resources/pyshell_launcher.py": ""}, [], "an older pyshell"),
        ({"a/B.class": ""}, [], "pyshell did not build it"),
        ({ENTRY: json.dumps({"format": 2})}, [], "another version of pyshell"),
        ({ENTRY: "{"}, [], "Cannot read"),
        ({ENTRY: release().to_json()}, ["an-argument"], "is built already"),
        ({ENTRY: release().to_json()}, ["--project", "."], "is built already"),
    ],
    ids=["old", "foreign", "new", "damaged", "args", "option"],
)
def test_a_jar_that_cannot_be_taken_as_it_is_gets_one_sentence(tmp_path, verb, entries, more, cause):
    result = CliRunner().invoke(main, [*verb, jar_of(tmp_path, entries), *more])
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr


@pytest.mark.parametrize("verb", ["jar", "flux"])
def test_a_verb_that_needs_the_source_says_so_of_a_jar(tmp_path, verb):
    assert "name the topology's Python file" in CliRunner().invoke(main, [verb, jar_of(tmp_path, {})]).stderr


def test_a_jar_gives_back_the_release_that_went_in(tmp_path):
    packed = replace(release({"a": [1, "é"]}), concurrency={"b": 3})
    jar_of(tmp_path, {ENTRY: packed.to_json()})
    assert Release.in_jar(tmp_path / "app.jar") == packed


@pytest.mark.parametrize(
    ("tasks", "cluster", "limit"),
    [(5, {}, None), (8, {}, 1152), (8, {HEAP: 2048}, None), (1, {HEAP: 200}, 256)],
)
def test_pythons_memory_raises_the_heap_limit_only_where_nimbus_would_refuse_it(tasks, cluster, limit):
    assert with_heap_limit(release(own={"topology.tasks": tasks}), cluster).config.get(HEAP) == limit
