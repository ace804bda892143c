"""The manual and the notebooks run, and say nothing of names that do not exist."""

import inspect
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


def public_names():
    """Each function and class, by the name that a user writes."""
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (jw, jw.spaces, jw.tree)
        for name in set(module.__all__) - {"Space", "spaces", "tree"}
    }


def test_every_public_name_has_an_example_and_a_place_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    for value in set(public_names().values()) - {jw.spaces.Leaf, jw.Pipeline}:
        assert ">>>" in value.__doc__, value
        assert value.__name__ in manual, value


def test_docstrings_name_each_argument_and_no_other():
    documented = public_names()
    for cls in jw.Env, jw.Wrapper, jw.Pipeline, jw.Spec, jw.TimeStep, jw.Trajectory:
        for name, method in inspect.getmembers(cls, inspect.isroutine):
            if not name.startswith("_") and method.__module__.startswith("jaxwrap"):
                documented[f"{cls.__name__}.{name}"] = method
    del documented["jaxwrap.Pipeline"]  # only `pipe` makes one

    faults = {}
    for name, value in documented.items():
        text = (inspect.getdoc(value) or "").replace("Attributes:", "Args:")
        summary, _, rest = text.partition("\nArgs:\n")
        named = re.findall(r"^    \**(\w+): ", rest.split("\n\n")[0], re.MULTILINE)
        expected = set(inspect.signature(value).parameters) - {"self"}
        if not summary or set(named) != expected:
            faults[name] = set(named) ^ expected or "no docstring"
    assert not faults


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.name)
def test_notebooks_run(path, monkeypatch):
    for name in "JAX_ENABLE_X64", "JAX_NUMPY_RANK_PROMOTION":
        monkeypatch.delenv(name, raising=False)
    notebook = nbformat.read(path, as_version=4)
    assert any(cell.get("outputs") for cell in notebook.cells), "commit it with its outputs"
    nbclient.execute(notebook, cwd=str(path.parent))
