"""Spaces as a table, in text and in HTML."""

import dataclasses
from html import escape
from typing import NamedTuple

from jaxwrap.spaces.bounds import summary
from jaxwrap.spaces.leaves import Discrete, Leaf, Space, is_whole_range
from jaxwrap.tree import named_leaves

_MOST_FIELDS = 12

# Colours are translucent and text inherits its own, so that any theme reads well.
_STYLE = """<style>
div.jaxwrap { overflow-x: auto }
div.jaxwrap table { margin: 0; border-collapse: collapse; table-layout: auto; color: inherit }
div.jaxwrap table * { font: 12px/1.6 ui-monospace, monospace; text-align: left !important }
div.jaxwrap table :is(th, b) { font-weight: 600 }
div.jaxwrap table :is(th, td) { padding: 5px 16px 5px 5px; vertical-align: top }
div.jaxwrap tbody tr { background: none !important; border-top: 1px solid #8885 }
div.jaxwrap tbody th { min-width: 15em; max-width: 24em; overflow-wrap: break-word }
div.jaxwrap tbody td { max-width: none; white-space: pre }
</style>"""


class Line(NamedTuple):
    path: str
    text: str


class Row(NamedTuple):
    title: str
    parts: dict[str, list[Line]]


@dataclasses.dataclass(frozen=True)
class Description:
    """A table, as text when printed and as HTML in a notebook."""

    rows: list[Row]

    def __repr__(self) -> str:
        return "\n".join(map(_row_text, self.rows))

    def _repr_html_(self) -> str:
        table = f'<table class="spaces"><tbody>{"".join(map(_row_html, self.rows))}</tbody></table>'
        return f'{_STYLE}<div class="jaxwrap">{table}</div>'


def lines_of(space: Space, before: Space = None) -> list[Line]:
    """A line for each field that differs from `before`, or that is gone."""
    now, earlier = dict(named_leaves(space)), dict(named_leaves(before))
    texts = {path: _text(leaf) for path, leaf in now.items()}
    lines = [Line(path, text) for path, text in texts.items() if earlier.get(path) != now[path]]
    if "" not in now | earlier:  # one array in the place of fields, or the reverse, says it all
        lines += [Line(path, "removed") for path in earlier if path not in now]
    if len(lines) <= _MOST_FIELDS:
        return lines
    shown = lines[: _MOST_FIELDS - 1]
    return [*shown, Line("…", f"{len(lines) - len(shown)} more fields")]


def _text(leaf: object) -> str:
    if not isinstance(leaf, Leaf):
        raise TypeError(
            f"describe takes a space, a spec, an env or stages, but found {type(leaf).__name__}; "
            "for data pass jw.spaces.infer(data)"
        )
    return _values(leaf) + ("" if leaf.name is None else f", named {leaf.name!r}")


def _values(leaf: Leaf) -> str:
    kind = f"{leaf.dtype}{list(leaf.shape)}"
    low, high = map(summary, leaf.bounds)
    if isinstance(leaf, Discrete):
        start = "" if low == "0" else f" from {low}"
        return f"{kind} one of {summary(leaf.arguments()['n'])}{start}"
    is_open = (low, high) == ("-inf", "inf") or (is_whole_range(leaf) and leaf.dtype != "uint8")
    return kind if is_open else f"{kind} in [{low}, {high}]"


def _row_text(row: Row) -> str:
    texts = [path + text for path, text in _aligned(row)]
    return "\n    ".join([row.title, *texts]) if row.title else "\n".join(texts)


def _row_html(row: Row) -> str:
    title = f"<th>{escape(row.title)}</th>" if row.title else ""
    lines = (f"<div><b>{escape(path)}</b>{escape(text)}</div>" for path, text in _aligned(row))
    return f"<tr>{title}<td>{''.join(lines)}</td></tr>"


def _aligned(row: Row) -> list[Line]:
    """All of a row's lines, under whole paths of one width."""
    lines = [
        Line(f"{part}/{path}".strip("/"), text)
        for part, own in row.parts.items()
        for path, text in own
    ]
    width = max((len(line.path) + 2 for line in lines if line.path), default=0)
    return [Line(path.ljust(width), text) for path, text in lines]
