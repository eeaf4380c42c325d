"""Runs the Python examples of the README and of every page in docs/."""

import ast
import asyncio
import inspect
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^ *(`{3,})python\b[^\n]*\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)


async def run_page(page, namespace):
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        # The padding makes a traceback name the page's own line.
        source = "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
        if "asyncio.run(" in source:  # A whole program, which needs an event loop of its own.
            await asyncio.to_thread(exec, compile(source, page, "exec"), namespace)
            continue
        code = compile(source, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        result = eval(code, namespace)
        if inspect.iscoroutine(result):
            await result


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    # Dataclasses and msgspec look a class's module up by name.
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    asyncio.run(run_page(page, vars(module)))


def test_a_broken_example_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nimport asyncio\n```\n\n  ```python\n  await asyncio.sleep(0)\n  1 / 0\n  ```\n"
    )
    with pytest.raises(ZeroDivisionError) as raised:
        asyncio.run(run_page(page, {}))
    assert raised.traceback[-1].lineno + 1 == 7
