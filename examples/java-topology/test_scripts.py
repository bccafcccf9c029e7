from pathlib import Path
from runpy import run_path

from pyshell.testing import BoltHarness, SpoutHarness


def component(script, name, outputs):
    """On Storm, Java declares the outputs."""
    instance = run_path(str(Path(__file__).with_name("python") / script))[name]()
    instance.outputs = outputs
    return instance


def test_the_spout_emits_its_sentences_and_finishes():
    sentences = SpoutHarness(component("sentences.py", "Sentences", ["sentence"]), stock_hosts=True)
    assert len(sentences.drain()) == 3
    assert sentences.component.finished


def test_the_bolt_emits_each_word_and_reports_how_many():
    config = {"pyshell.shell.metrics": ["words"]}
    split = BoltHarness(
        component("split.py", "Split", ["word"]), ["sentence"], config=config, stock_hosts=True
    )
    split.feed(["python too"])
    assert split.values() == [["python"], ["too"]]
    assert split.metrics == {"words": [2]}
