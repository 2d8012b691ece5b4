"""Run the manual's Python. A page's blocks share a namespace; one marked as needing a GPU is compiled."""

import re
import sys
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OPTIONAL = {
    "autoray",
    "cotengra",
    "dask",
    "distributed",
    "jax",
    "matplotlib",
    "pyscf",
    "torch",
    "tqdm",
    "xarray",
}

_BLOCK = re.compile(r"(<!-- needs a GPU -->\s*)?^ *```python\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def run_page(page, namespace):
    text = page.read_text(encoding="utf-8")
    for block in _BLOCK.finditer(text):
        # Padded, so that a traceback shows the page's own lines.
        code = compile("\n" * text.count("\n", 0, block.start(2)) + dedent(block[2]), str(page), "exec")
        if not block[1]:
            exec(code, namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    module = ModuleType(f"manual_{page.stem}")  # pickle and dataclasses look a definition's module up
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.chdir(tmp_path)
    try:
        run_page(page, vars(module))
    except Exception as error:
        cause = error if isinstance(error, ModuleNotFoundError) else error.__context__
        missing = (cause.name or "").partition(".")[0] if isinstance(cause, ModuleNotFoundError) else None
        if missing not in OPTIONAL or find_spec(missing):
            raise
        pytest.skip(f"the rest of the page needs {missing}")


def test_a_fault_in_a_block_is_found_unless_the_block_needs_a_gpu(tmp_path):
    page, namespace = tmp_path / "page.md", {}
    page.write_text(
        "```python\nx = 1\n```\n<!-- needs a GPU -->\n```python\nx = 2\n```\n"
        "- An item\n  ```python\n  x /= 0\n  ```\n"
    )
    with pytest.raises(ZeroDivisionError):
        run_page(page, namespace)
    assert namespace["x"] == 1
