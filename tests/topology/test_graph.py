import pytest
import yaml

from pyshell import Bolt, JavaComponent, JavaLong, ShellComponent, Spout, Stream, Topology, UsageError
from pyshell.topology.cycles import on_cycles
from pyshell.topology.flux import to_flux
from pyshell.topology.mermaid import to_mermaid


class Words(Spout):
    outputs = ["word", "line", Stream(["reason"], "errors"), Stream(["job"], "jobs", direct=True)]


class Sink(Bolt):
    pass


@pytest.fixture
def topology():
    return Topology("test")


@pytest.fixture
def words(topology):
    return topology.spout("words", Words())


def test_a_bolt_keeps_each_input_with_its_stream_and_grouping(topology, words):
    inputs = [words.fields("word", "line"), words.all(stream="errors"), words.direct(stream="jobs")]
    sink = topology.bolt("sink", Sink(), inputs=inputs, parallelism=3, tick=2.0, config={"mine": [1]})
    assert [(each.stream, each.grouping, each.fields) for each in sink.inputs] == [
        ("default", "fields", ("word", "line")),
        ("errors", "all", ()),
        ("jobs", "direct", ()),
    ]
    assert sink.parallelism == 3
    assert repr(sink.config) == "{'mine': [1], 'topology.tick.tuple.freq.secs': 2}"


class Tuned(Bolt):
    par = 3
    config = {"topology.tick.tuple.freq.secs": 5}


def test_a_classs_par_and_config_apply_unless_arguments_replace_them(topology, words):
    plain = topology.bolt("plain", Tuned(), words.shuffle())
    told = topology.bolt("told", Tuned(), words.shuffle(), parallelism=1, config={"mine": 1})
    spout = topology.spout("many", type("Many", (Words,), {"par": 2, "config": {"mine": 2}})())
    assert (plain.parallelism, plain.config) == (3, Tuned.config)
    assert (told.parallelism, told.config) == (1, {"mine": 1})
    assert (spout.parallelism, spout.config) == (2, {"mine": 2})


def test_an_instances_own_config_is_not_sent_to_storm(topology, words):
    sink = Sink()
    sink.config = {"password": "secret"}
    assert topology.bolt("sink", sink, words.shuffle()).config == {}


def test_a_bolt_may_live_on_ticks_alone(topology):
    assert topology.bolt("clock", Sink(), tick=1).inputs == ()


def test_fields_are_checked_against_the_outputs_of_java_and_shell_components(topology):
    java = topology.spout("java", JavaComponent("com.acme.Outer$Feed", outputs=["id"]))
    shell = topology.bolt("shell", ShellComponent("node", "a.js", outputs=["n"]), java.fields("id"))
    with pytest.raises(UsageError, match="groups on 'id', but 'shell' emits: n"):
        topology.bolt("sink", Sink(), shell.fields("id"))


def test_an_int_that_no_java_integer_holds_becomes_a_long():
    args = JavaComponent("a.B", 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, JavaLong(1), True).args
    assert [type(each) for each in args] == [int, JavaLong, int, JavaLong, JavaLong, bool]


MISTAKES = {
    "already a spout 'words'": lambda t, w: t.bolt("words", Sink(), w.shuffle()),
    "groups on 'wrod', but 'words' emits: word, line": lambda t, w: t.bolt("b", Sink(), w.fields("wrod")),
    "groups on 'reason', but": lambda t, w: t.bolt("b", Sink(), w.fields("reason")),
    "groups on no field": lambda t, w: t.bolt("b", Sink(), w.fields()),
    "each name by itself": lambda t, w: t.bolt("b", Sink(), w.fields(["word"])),
    "'word' twice": lambda t, w: t.bolt("b", Sink(), w.fields("word", "word")),
    "'words' has: default, errors, jobs": lambda t, w: t.bolt("b", Sink(), w.shuffle(stream="eror")),
    "must read it with direct()": lambda t, w: t.bolt("b", Sink(), w.shuffle(stream="jobs")),
    "direct=True": lambda t, w: t.bolt("b", Sink(), w.direct()),
    "one grouping for each stream": lambda t, w: t.bolt("b", Sink(), [w.shuffle(), w.all()]),
    "spout 'words' as an input, with no grouping": lambda t, w: t.bolt("b", Sink(), w),
    "'words' as an input": lambda t, w: t.bolt("b", Sink(), "words"),
    "Nothing reaches bolt 'b'": lambda t, w: t.bolt("b", Sink()),
    "declares no outputs": lambda t, w: t.bolt("c", Sink(), t.bolt("b", Sink(), w.all()).all()),
    "another topology": lambda t, w: Topology("other").bolt("b", Sink(), w.shuffle()),
    "write Sink()": lambda t, w: t.bolt("b", Sink, w.shuffle()),
    "Sink is a bolt: declare 's' with bolt()": lambda t, w: t.spout("s", Sink()),
    "give a pyshell.Bolt": lambda t, w: t.bolt("b", print, w.shuffle()),
    "does not start with '__'": lambda t, w: t.spout("__s", Words()),
    "Env.par goes by environment": lambda t, w: t.spout("s", type("Env", (Words,), {"par": {"prod": 8}})()),
    "0 as the parallelism": lambda t, w: t.spout("s", Words(), parallelism=0),
    "0.5 as the seconds between the ticks": lambda t, w: t.bolt("b", Sink(), w.all(), tick=0.5),
    "1.5 as the seconds between the ticks": lambda t, w: t.bolt("b", Sink(), w.all(), tick=1.5),
    "no ticks to a spout": lambda t, w: t.spout("s", Words(), config={"topology.tick.tuple.freq.secs": 1}),
    "none of / . :": lambda t, w: Topology("v1.2"),
    "is no Java class": lambda t, w: w.custom("com/acme/Route"),
    "in a JSON string": lambda t, w: JavaComponent("a.B", ["x"]),
    "too big for a Java Long": lambda t, w: JavaComponent("a.B", 2**63),
    "one program and one script": lambda t, w: ShellComponent(["node", "a.js"], ""),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused_where_it_is_declared_with_its_fix(topology, words, message):
    with pytest.raises(UsageError) as refusal:
        MISTAKES[message](topology, words)
    assert message in str(refusal.value)


def test_a_bolt_can_subscribe_to_itself_and_to_a_later_bolt(topology, words):
    relay = ShellComponent("node", "relay.js", outputs=["word"])
    first = topology.bolt("first", relay, words.shuffle())
    second = topology.bolt("second", relay, first.shuffle())
    topology.bolt("after", Sink(), second.shuffle())
    assert "topology.executor.receive.buffer.size" not in topology.storm_config()
    first.subscribe([second.fields("word"), first.all()])
    assert [(each.source, each.grouping) for each in first.inputs] == [
        (words, "shuffle"),
        (second, "fields"),
        (first, "all"),
    ]
    assert on_cycles(topology.nodes.values()) == [first, second]
    assert topology.storm_config()["topology.executor.receive.buffer.size"] == 262_144
    assert 'n2 -->|"fields(word)"| n1' in to_mermaid(topology)
    streams = yaml.safe_load(to_flux(topology, "t", {}, "python3", False))["streams"]
    assert {("second", "first"), ("first", "first")} < {(each["from"], each["to"]) for each in streams}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (lambda words: [words.all(stream="errors"), words.all()], "reads stream 'default' of 'words' twice"),
        (lambda words: words.fields("wrod", stream="errors"), "groups on 'wrod'"),
        (lambda words: words, "with no grouping"),
        (lambda words: Topology("other").spout("words", Words()).all(), "of another topology"),
    ],
)
def test_a_late_subscription_gets_the_usual_checks_and_a_refused_one_changes_nothing(
    topology, words, inputs, message
):
    sink = topology.bolt("sink", Sink(), words.shuffle())
    with pytest.raises(UsageError, match=message):
        sink.subscribe(inputs(words))
    assert len(sink.inputs) == 1


def test_a_spout_cannot_subscribe(words):
    with pytest.raises(UsageError, match="spout 'words' cannot have inputs"):
        words.subscribe(words.shuffle())
