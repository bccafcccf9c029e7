import shutil
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/revenue"


def example_with(folder, more_code):
    """The topology's file in a copy of the example."""
    file = shutil.copytree(EXAMPLE, folder / "revenue") / "topology.py"
    file.write_text(file.read_text() + more_code)
    return file
