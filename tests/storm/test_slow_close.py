from pathlib import Path

import pytest

from tests.support.local import run_local


@pytest.mark.storm
@pytest.mark.long
def test_our_host_gives_close_the_whole_grace_period():
    result = run_local(Path(__file__).with_name("topologies") / "slow_close.py")
    assert (result.returncode, result.stdout) == (0, "closed\n"), result.stderr
