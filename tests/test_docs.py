"""Runs the manual. A page's `python` blocks run in order as one module, each followed by its tests.

The tutorial's blocks have titles, and test_tutorial.py runs them.
"""

import inspect
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def run_page(page, request):
    text = page.read_text(encoding="utf-8")
    module = ModuleType("snippets")
    module.__file__ = str(page)
    request.getfixturevalue("monkeypatch").setitem(sys.modules, module.__name__, module)
    for block in BLOCK.finditer(text):
        # The padding makes a traceback show the page's own lines.
        padding = "\n" * text.count("\n", 0, block.start(2))
        code = re.sub(rf"(?m)^{block[1]}", "", block[2])
        exec(compile(padding + code, page, "exec"), vars(module))
        for name in [name for name in vars(module) if name.startswith("test_")]:
            test = vars(module).pop(name)
            test(*map(request.getfixturevalue, inspect.signature(test).parameters))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_snippets_run(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "resources")
    run_page(page, request)


def test_a_failing_test_in_an_indented_block_is_noticed(request, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 1\n```\n- item\n  ```python\n  def test_x(mocker):\n      assert x == 2\n  ```\n"
    )
    with pytest.raises(AssertionError) as failure:
        run_page(page, request)
    assert failure.traceback[-1].lineno + 1 == 7
