import pytest

from pyshell import Spout, Topology, UsageError
from pyshell.topology.hosting import OFF_HEAP_KEY, hosted_config

KRYO = "topology.kryo.register"


def test_overrides_beat_the_topology_which_beats_our_defaults():
    topology = Topology("t", {"topology.max.spout.pending": None, "topology.workers": 2})
    config = topology.storm_config({"topology.workers": 3})
    assert Topology("t").storm_config()["topology.max.spout.pending"] == 1000
    assert config["topology.max.spout.pending"] is None
    assert config["topology.workers"] == 3
    assert config["topology.shellbolt.max.pending"] == 2000


def test_no_kryo_list_of_ours_takes_the_place_of_the_clusters():
    assert KRYO not in Topology("t").storm_config()


def hosted(own, topology=None, executors=1, python=True):
    return hosted_config(own, executors, python, Topology("t", topology).storm_config())


@pytest.mark.parametrize("theirs", [["a.B"], [{"a.B": "a.Serializer"}], {"a.B": None}, "a.B"])
def test_a_components_kryo_registrations_are_added_to_ours(theirs):
    ours = hosted({})[KRYO]
    first = theirs[0] if isinstance(theirs, list) else theirs
    assert "java.math.BigDecimal" in ours
    assert hosted({KRYO: theirs})[KRYO] == [first, *ours]


def test_the_users_serializer_for_a_class_of_ours_stands_alone():
    assert "java.math.BigDecimal" not in hosted({KRYO: [{"java.math.BigDecimal": "a.Exact"}]})[KRYO]


def test_a_topology_that_may_skip_no_registration_gets_none_that_could_be_missing():
    assert hosted({}, {"topology.skip.missing.kryo.registrations": False})[KRYO] == ["java.math.BigDecimal"]


@pytest.mark.parametrize(
    ("own", "topology", "declared"),
    [
        ({}, {}, 128),
        ({"topology.tasks": 5}, {"pyshell.memory.mb": 100}, 300),
        ({"pyshell.memory.mb": 900}, {"pyshell.memory.mb": 100, OFF_HEAP_KEY: 50}, 900),
        ({OFF_HEAP_KEY: 7}, {"pyshell.memory.mb": 100}, 7),
        ({}, {OFF_HEAP_KEY: 50}, None),
        ({}, {"pyshell.memory.mb": 0}, 0),
    ],
)
def test_an_executor_declares_the_memory_of_all_its_python_processes(own, topology, declared):
    assert hosted(own, topology, executors=2).get(OFF_HEAP_KEY) == declared
    assert hosted({}, topology, python=False).get(OFF_HEAP_KEY) is None


@pytest.mark.parametrize(
    "key",
    ["topology.message.timeout.secs", "topology.shellbolt.max.pending", "supervisor.worker.timeout.secs"],
)
def test_a_key_that_storm_drops_from_a_component_is_refused_there(key):
    with pytest.raises(UsageError, match=f"Storm ignores {key} .* move it to Topology"):
        Topology("t").spout("s", Spout(), config={key: 5})


def test_keys_that_storm_reads_from_a_component_are_kept():
    config = {"topology.max.spout.pending": 5, "topology.tasks": 4, "topology.debug": True, "my.key": "x"}
    assert Topology("t").spout("s", Spout(), config=config).config == config


@pytest.mark.parametrize(
    "config",
    [
        {"topology.tick.tuple.freq.secs": 0.5},
        {"topology.message.timeout.secs": "30"},
        {"topology.workers": True},
        {"topology.workers": 0},
        {"mine": {1, 2}},
        {"mine": [float("nan")]},
        {"mine": {1: "x"}},
    ],
)
def test_a_value_that_storm_cannot_take_is_refused_by_its_key(config):
    with pytest.raises(UsageError, match=next(iter(config))):
        Topology("t", config)
    with pytest.raises(UsageError, match=next(iter(config))):
        Topology("t").storm_config(config)


@pytest.mark.parametrize("key", ["topology.producer.batch.size", "topology.transfer.batch.size"])
def test_storms_own_batching_is_refused_by_name_and_the_clusters_is_overridden(key):
    assert Topology("t").storm_config()[key] == 1
    with pytest.raises(UsageError, match=key):
        Topology("t").storm_config({key: 100})
