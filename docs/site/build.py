"""Build the manual as a site: `python docs/site/build.py [FOLDER]`. A warning is an error.

The pages are written to be read in the repository, so they link to programs and notebooks. This
gives each of those a page, adds the API reference, and hands the lot to Zensical.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbconvert

import jaxwrap as jw

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
FOLDER_PAGES = {"examples": "examples/README.md", "notebooks": "docs/display.md#notebooks"}


def reference_pages():
    """A page for each part of the package, with the public names that it defines."""
    pages = {}
    for module in jw, jw.spaces, jw.tree:
        for name in module.__all__:
            value = getattr(module, name)
            is_repeat = module is not jw and getattr(jw, name, None) is value
            if callable(value) and value.__module__.startswith("jaxwrap") and not is_repeat:
                part = value.__module__.split(".")[1]
                pages.setdefault(part, []).append(f"{module.__name__}.{name}")
    return pages


def entry(name):
    heading = name.replace("jaxwrap", "jw")
    return f"::: {name}\n    options:\n      heading: {heading}\n\n"


def in_site(path):
    """Where a file of the repository goes. `docs/` is the site's root."""
    return re.sub(r"\.(py|ipynb)$", ".md", path.removeprefix("docs/"))


def relinked(text, source):
    """A page's links, to where their targets go. Dead ones stay dead, for Zensical to report."""

    def moved(match):
        target = os.path.relpath(source.parent / match[1], ROOT)
        here = Path(in_site(os.path.relpath(source, ROOT))).parent
        return "](" + os.path.relpath(in_site(FOLDER_PAGES.get(target, target)), here)

    return re.sub(r"\]\((?!http)([^)#\s]+)", moved, text)


def with_reference_links(text, names):
    """Outside code blocks and links, each public name in backticks links to its entry."""

    def link(match):
        written = match["name"] or ""
        name = names.get(written.removeprefix("jw."))
        return f"[{match[0]}][{name}]" if name else match[0]

    return re.sub(r"(?s)```.*?```|\[`[^]\n]*\]\(|`(?P<name>[\w.]+)`|`[^`]*`", link, text)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def stage(site):
    reference = reference_pages()
    for part, names in reference.items():
        write(site / f"reference/{part}.md", "".join(map(entry, names)))
    entries = sorted(name for names in reference.values() for name in names)
    qualified = {name.removeprefix("jaxwrap."): name for name in entries}
    bare = {name.split(".")[-1]: name for name in entries} | qualified

    for source in *ROOT.glob("docs/*.md"), ROOT / "examples/README.md", ROOT / "CHANGELOG.md":
        text = relinked(source.read_text("utf-8"), source)
        if source.stem in ("index", "catalogue", "reference"):
            text = with_reference_links(text, bare)
        write(site / in_site(os.path.relpath(source, ROOT)), text)
    for source in ROOT.glob("examples/[!_]*.py"):
        code = source.read_text("utf-8")
        write(site / f"examples/{source.stem}.md", f"# {source.name}\n\n```python\n{code}```\n")
    for source in ROOT.glob("notebooks/*.ipynb"):
        text, resources = nbconvert.MarkdownExporter().from_filename(
            str(source), {"unique_key": source.stem}
        )
        text = re.sub(r"\n{4,}", "\n\n", text)  # between a cell's outputs
        write(site / f"notebooks/{source.stem}.md", relinked(text, source))
        for name, image in resources["outputs"].items():
            write(site / "notebooks" / name, image)
    for source in *ROOT.glob("docs/*.png"), HERE / "style.css":
        shutil.copy(source, site)


def build(output):
    with tempfile.TemporaryDirectory() as folder:
        stage(Path(folder, "docs"))
        for name in "mkdocs.yml", "fences.py":
            shutil.copy(HERE / name, folder)
        command = [sys.executable, "-m", "zensical", "build", "--strict"]
        done = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, text=True)
        # --strict lets the warnings about docstrings pass.
        if done.returncode or done.stderr.replace("No issues found", "").strip():
            sys.exit(done.stderr)
        shutil.copytree(Path(folder, "site"), output, dirs_exist_ok=True)


if __name__ == "__main__":
    build(sys.argv[1] if sys.argv[1:] else ROOT / "site")
