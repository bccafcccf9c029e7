from pathlib import Path

import pytest

from pyshell.testing import BoltHarness, SpoutHarness
from pyshell.topology import load_topology


@pytest.fixture
def nodes(tmp_path):
    book = tmp_path / "book.txt"
    book.write_bytes("\ufeffto be\r\n\r\nor not".encode())
    return load_topology(Path(__file__).with_name("topology.py"), [str(book), "--top=2"]).nodes


def test_every_line_of_a_windows_file_is_emitted(nodes):
    lines = SpoutHarness(nodes["lines"].component)
    lines.drain()
    assert lines.values() == [["to be\n"], ["\n"], ["or not"]]
    assert lines.component.finished


def test_each_word_is_anchored_to_its_line(nodes):
    split = BoltHarness(nodes["split"].component, inputs=["line"])
    line, blank = split.feed(["to  be\n"]), split.feed(["\n"])
    assert [(emit.values, emit.anchors) for emit in split.emits] == [(["to"], [line]), (["be"], [line])]
    assert split.acked == [line, blank]


def test_the_most_common_words_are_printed_at_the_end(nodes, capsys):
    with BoltHarness(nodes["count"].component, inputs=["word"]) as count:
        for word in ["to", "be", "or", "to", "be", "to"]:
            count.feed([word])
    assert capsys.readouterr().out == "      3 to\n      2 be\n"
