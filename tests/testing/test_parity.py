"""One suite, on the test kit and on real Storm, so that the two cannot drift apart."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from pyshell import Spout
from pyshell.testing import BoltHarness, SpoutHarness
from tests.support import wait_until
from tests.support.worker_log import said
from tests.testing.parity.scenarios import CONFIG, SCENARIOS, TIMEOUT, Scenario, verdict

LONG_ENOUGH = 4 * TIMEOUT


def on_the_kit(scenario):
    options = {"config": CONFIG | scenario.config, "subscribers": {"judge": 1}, "reraise": False}
    seen = Scenario(scenario.make)
    if issubclass(scenario.make, Spout):
        harness = SpoutHarness(scenario.make(), **options)
        play_spout(harness)
    else:
        harness = BoltHarness(scenario.make(), ["value"], **options)
        seen.outcomes = play_bolt(harness, scenario)
    seen.emits = [[emit.stream, *emit.values] for emit in harness.emits]
    seen.says = [json.loads(text[5:]) for _, text in harness.logs if text.startswith("says ")]
    seen.errors = harness.errors
    return seen


def play_spout(spout):
    times_seen = Counter()
    while spout.now < LONG_ENOUGH:
        for emit in spout.next():
            [value] = emit.values
            times_seen[value] += 1
            if (action := verdict(value, times_seen[value])) and emit in spout.pending:
                getattr(spout, action)(emit)
        spout.advance(0.25)


def play_bolt(bolt, scenario):
    for value in scenario.inputs:
        try:
            bolt.feed([value])
        except SystemExit:
            bolt.restart(scenario.make())
    bolt.advance(LONG_ENOUGH)
    failed_later = [tup for emit in bolt.emits if verdict(*emit.values, 1) == "fail" for tup in emit.anchors]
    ends = {"ack": bolt.acked, "fail": bolt.failed + failed_later, "timeout": bolt.timed_out}
    outcomes = {int(tup.id): end for end, inputs in ends.items() for tup in inputs}
    return [outcomes[serial] for serial in sorted(outcomes)]


@pytest.fixture(scope="module")
def on_storm(cluster, tmp_path_factory):
    go = tmp_path_factory.mktemp("parity") / "go"

    def look():
        log, seen = said(run.worker_log()), {}
        for name, scenario in SCENARIOS.items():
            seen[name] = Scenario(
                scenario.make,
                outcomes=[end for about, _, end in sorted(log["feeder"]) if about == name],
                emits=[emit for about, *emit in log["judge"] if about == name],
                says=log[name],
                errors=[report.error for report in reports if report.component == name],
            )
        return seen

    def complete():
        reports[:] = cluster.nimbus.errors(run.name)
        return all(
            len(getattr(seen, part)) >= len(getattr(SCENARIOS[name], part) or ())
            for name, seen in look().items()
            for part in ("outcomes", "emits", "says", "errors")
        )

    def ready():
        return len(set(re.findall(r"name:(\S+) is ready", run.worker_log()))) == len(SCENARIOS) + 2

    reports = []
    with cluster.running(Path(__file__).with_name("parity") / "topology.py", go) as run:
        wait_until(ready, 180, "every component to start")
        go.touch()
        wait_until(complete, 120, "every scenario to end")
        return look()


def unordered(items):
    return sorted(map(json.dumps, items))


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("side", ["kit", pytest.param("storm", marks=pytest.mark.storm)])
def test_the_scenario_ends_as_it_should(side, name, request):
    expected = SCENARIOS[name]
    seen = on_the_kit(expected) if side == "kit" else request.getfixturevalue("on_storm")[name]
    assert seen.outcomes == expected.outcomes
    assert unordered(seen.emits) == unordered(expected.emits)
    assert unordered(seen.says) == unordered(expected.says)
    if expected.errors is not None:
        assert len(seen.errors) == len(expected.errors)
        assert all(any(text in error for error in seen.errors) for text in expected.errors)
