import json
import re
from collections import OrderedDict
from enum import Enum
from http import HTTPStatus

import pytest
import yaml

from pyshell import Bolt, Spout, Topology, UsageError
from pyshell.topology import JavaComponent
from pyshell.topology.flux import to_flux
from pyshell.topology.mermaid import to_mermaid
from tests.support.cluster import pyshell, succeeded
from tests.support.mixed import MIXED


class Source(Spout):
    outputs = ["word"]


def with_bolt(component, name="sink", subscribe=lambda source: source.shuffle(), **options):
    topology = Topology("example")
    topology.bolt(name, component, subscribe(topology.spout("source", Source())), **options)
    return topology


def flux_of(topology, config=None):
    return to_flux(topology, "example", config or {}, "python3", stock_hosts=False)


def test_graph_draws_every_component_and_subscription(tmp_path):
    assert succeeded(pyshell("graph", MIXED, "--", tmp_path)).stdout.splitlines() == [
        "flowchart LR",
        '    n0(["values<br>Values"])',
        '    n1["describe ×2<br>mixed.Describe"]',
        '    n2["shell<br>python3 double.py"]',
        '    n3["record<br>Record"]',
        '    n0 -->|"mixed.ByField"| n1',
        '    n0 -->|"global"| n2',
        '    n1 -->|"described: fields(task)"| n3',
        '    n2 -->|"local or shuffle"| n3',
    ]


def test_a_name_stays_text_in_the_diagram():
    name = '`a"] --> <b>#1; %% *x* _y_ fa:fa-car\n\x1b 中文'
    label = re.fullmatch(r'    n1\["(.*)<br>Bolt"\]', to_mermaid(with_bolt(Bolt(), name)).splitlines()[2])[1]
    assert not re.search(r'["`<>%*_:\x1b\]]', label)
    assert re.sub(r"#(\d+);", lambda entity: chr(int(entity[1])), label) == name


def test_flux_takes_the_options_of_submit_and_keeps_the_files_prints_out(tmp_path):
    file = tmp_path / "topology.py"
    file.write_text(f"print('loading')\n{MIXED.read_text()}", encoding="utf-8")
    options = ["--name", "other", "--workers", "3", "-c", "key=value", "--python", "/opt/python"]
    flux = yaml.safe_load(succeeded(pyshell("flux", file, *options, "--", tmp_path)).stdout)
    assert (flux["name"], flux["config"]["topology.workers"], flux["config"]["key"]) == ("other", 3, "value")
    assert json.loads(flux["spouts"][0]["constructorArgs"][0])["command"][0] == "/opt/python"


@pytest.mark.parametrize("name", ["a.b", "[a]", " "])
def test_a_name_that_nimbus_cannot_store_is_refused(tmp_path, name):
    assert "refuses the name" in pyshell("flux", MIXED, "--name", name, "--", tmp_path).stderr


def test_text_stays_text_in_flux():
    config = {"a": "1e3", "b": "\\${HOME}", "c": "中文\n", "d": "no", "e": "it's ${x}"}
    text = flux_of(with_bolt(Bolt()), config)
    assert yaml.safe_load(text)["config"] == config
    assert text.isascii()
    assert "${" not in text
    assert "'1e3'" in text


@pytest.mark.parametrize(
    ("topology", "complaint"),
    [
        (with_bolt(Bolt(), subscribe=lambda source: [], tick=1), "would drop bolt 'sink'"),
        (with_bolt(JavaComponent("a.B"), tick=1), "cannot set topology.tick"),
        (with_bolt(JavaComponent("a.B", b"")), "cannot pass bytes"),
    ],
)
def test_what_flux_cannot_express_is_refused(topology, complaint):
    with pytest.raises(UsageError, match=complaint):
        flux_of(topology)


def test_flux_takes_the_enums_and_dict_subclasses_that_submit_takes():
    config = {"mode": Enum("Mode", {"FAST": "fast"}, type=str).FAST, "codes": OrderedDict(ok=HTTPStatus.OK)}
    flux = yaml.safe_load(flux_of(with_bolt(Bolt()), config))
    assert flux["config"] == {"mode": "fast", "codes": {"ok": 200}}
