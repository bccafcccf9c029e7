from pathlib import Path

import pytest

from tests.support.local import run_local


@pytest.mark.storm
@pytest.mark.long
def test_dataclasses_decimals_and_dates_cross_the_example():
    result = run_local(Path(__file__).parents[2] / "examples/invoices/topology.py")
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == [
        "Ana owes 24.50 by 01 April 2025",
        "Bo owes 49.00 by 02 April 2025",
        "Chen owes 73.50 by 03 April 2025",
    ]
