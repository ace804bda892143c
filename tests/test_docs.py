"""The manual and the notebooks run, and say nothing of names that do not exist."""

import pathlib
import re

import nbclient
import nbformat
import pytest

import jaxwrap as jw

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_code_blocks_run(page, tmp_path, monkeypatch, default_config):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks(page):
        exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_names_and_links_exist(page):
    text = page.read_text()
    assert set(re.findall(r"\bjw\.(\w+)\b(?!<)", text)) <= set(jw.__all__)
    assert all((page.parent / link).exists() for link in re.findall(r"\]\((?!http)([^)#]+)", text))


def test_every_public_name_has_an_example_and_a_place_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    for module in jw, jw.spaces, jw.tree:
        for name in set(module.__all__) - {"Leaf", "Pipeline", "Space", "spaces", "tree"}:
            assert ">>>" in getattr(module, name).__doc__, name
            assert name in manual, name


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.name)
def test_notebooks_run(path, monkeypatch):
    for name in "JAX_ENABLE_X64", "JAX_NUMPY_RANK_PROMOTION":
        monkeypatch.delenv(name, raising=False)
    notebook = nbformat.read(path, as_version=4)
    assert any(cell.get("outputs") for cell in notebook.cells), "commit it with its outputs"
    nbclient.execute(notebook, cwd=str(path.parent))
