import json
from pathlib import Path

import pytest

from pyshell.testing import FunctionHarness
from pyshell.topology import load_topology


@pytest.fixture
def nodes():
    return load_topology(Path(__file__).with_name("topology.py")).nodes


@pytest.mark.parametrize("args", ["", "1,2,3", "1,2,3,nan", "a,b,c,d"])
def test_a_bad_call_is_answered_before_it_reaches_the_model(nodes, args):
    parse = FunctionHarness(nodes["parse"].component)
    assert "four sizes" in parse.call(args)
    assert parse.values() == []


def test_calls_share_a_batch_and_each_gets_its_own_species(nodes, mocker):
    predict = FunctionHarness(nodes["predict"].component, ["sizes", "return-info"])
    model = mocker.spy(predict.component.model, "predict_proba")
    calls = [predict.send(sizes) for sizes in ([5.1, 3.5, 1.4, 0.2], [7.7, 3.0, 6.1, 2.3])]
    assert [json.loads(predict.result(call))["species"] for call in calls] == ["setosa", "virginica"]
    assert model.call_count == 1
