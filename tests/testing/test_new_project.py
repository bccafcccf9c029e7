import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent


def test_a_new_project_comes_with_tests_that_pass(tmp_path):
    subprocess.run([BIN / "pyshell", "new", tmp_path / "counts"], check=True)
    result = subprocess.run([BIN / "pytest"], cwd=tmp_path / "counts", capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "2 passed" in result.stdout
