import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.brokers import Kafka
from tests.support.cluster import pyshell, succeeded
from tests.support.local import start_local

BIN = Path(sys.executable).parent


@pytest.mark.parametrize(("options", "tests"), [([], 2), (["--kafka"], 3)])
def test_a_new_project_comes_with_tests_that_pass(tmp_path, options, tests):
    subprocess.run([BIN / "pyshell", "new", tmp_path / "counts", *options], check=True)
    result = subprocess.run([BIN / "pytest"], cwd=tmp_path / "counts", capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert f"{tests} passed" in result.stdout


@pytest.mark.long
@pytest.mark.storm
def test_the_kafka_starter_adds_up_a_real_topic_and_reports_a_bad_record(tmp_path):
    succeeded(pyshell("new", "shop", "--kafka", cwd=tmp_path))
    store = ["--state", "sqlite:///state.db"]
    orders = [json.dumps({"customer": "ann", "cents": cents}) for cents in (250, "lots", 100, 5)]
    with Kafka(tmp_path) as kafka:
        kafka.publish(topic := kafka.topic(partitions=2), orders)
        options = [*store, "-c", f"kafka.servers={kafka.servers}", "-c", f"kafka.topic={topic}", "--for", 90]
        with start_local("shop/topology.py", options=options, cwd=tmp_path) as run:
            reported = "ann 355\n" in run.stdout
            run.send_signal(signal.SIGINT)
            _, log = run.communicate(timeout=60)
    assert reported and run.returncode == 0, log
    assert "a whole number of cents" in log
    shown = succeeded(pyshell("state", "show", "shop", "totals", *store, cwd=tmp_path))
    assert json.loads(shown.stdout) == {"key": "ann", "state": 355}
