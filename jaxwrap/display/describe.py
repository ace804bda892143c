"""Spaces, specs and pipelines as text and as HTML."""

import dataclasses
from html import escape
from typing import Any, NamedTuple

from jaxwrap.checks.checked import is_probe
from jaxwrap.core.env import Spec
from jaxwrap.core.pipeline import Pipeline
from jaxwrap.core.stage import stage_name
from jaxwrap.spaces import Discrete, Leaf
from jaxwrap.spaces.bounds import summary
from jaxwrap.spaces.leaves import is_whole_range
from jaxwrap.tree import named_leaves

_MOST_FIELDS = 12

# Colours are translucent and text inherits its own, so that any theme reads well.
_STYLE = """<style>
table.jaxwrap { border-collapse: collapse; table-layout: auto; font: 12.5px/1.5 ui-monospace, monospace }
table.jaxwrap tbody tr, table.jaxwrap tbody tr:nth-child(odd) { background: none }
table.jaxwrap th, table.jaxwrap td { text-align: left; vertical-align: top; padding: 6px 18px 6px 0 }
table.jaxwrap tbody tr { border-top: 1px solid #8885 }
table.jaxwrap tbody th { max-width: 22em; overflow-wrap: anywhere }
table.jaxwrap div { padding: 0 5px; border-radius: 4px; white-space: nowrap; opacity: .65 }
table.jaxwrap div.changed { background: #f5a62338; opacity: 1 }
table.jaxwrap div.plain { opacity: 1 }
table.jaxwrap span { font-weight: 600 }
</style>"""


class _Line(NamedTuple):
    path: str
    text: str
    changed: bool = False


@dataclasses.dataclass(frozen=True)
class Description:
    """Rows of a title and its parts, each part a list of fields."""

    rows: list[tuple[str, dict[str, list[_Line]]]]

    def __repr__(self) -> str:
        lines = []
        for title, parts in self.rows:
            named = [
                line._replace(path=f"{part}/{line.path}".strip("/"))
                for part, own in parts.items()
                for line in own
            ]
            width = max((len(line.path) for line in named), default=0)
            lines += [title] if title else []
            for line in named:
                mark = f"  {'*' if line.changed else ' '} " if title else ""
                lines.append(f"{mark}{line.path:{width}}  {line.text}".rstrip())
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def cell(lines: list[_Line], is_first: bool) -> str:
            return "".join(
                f'<div class="{"changed" if line.changed else "plain" if is_first else ""}">'
                f"<span>{escape(line.path)}</span> {escape(line.text)}</div>"
                for line in lines
            )

        head = "".join(f"<th>{part}</th>" for part in ["", *self.rows[0][1]])
        body = "".join(
            f"<tr><th>{escape(title)}</th>"
            + "".join(f"<td>{cell(lines, index == 0)}</td>" for lines in parts.values())
            + "</tr>"
            for index, (title, parts) in enumerate(self.rows)
        )
        return f'{_STYLE}<table class="jaxwrap"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def describe(subject: Any) -> Description:
    """A space, a spec or a pipeline, to print or to show in a notebook.

    A pipeline has a row for each stage, with what that stage changed marked.

    >>> jw.describe({"gear": jw.Discrete(4), "camera": jw.Box(shape=(8, 8), dtype="uint8")})
    camera  uint8[8, 8] in [0, 255]
    gear    int32[] one of 4
    """
    if isinstance(subject, Spec):
        return Description([("", {part: _lines(s, s) for part, s in vars(subject).items()})])
    if not isinstance(subject, Pipeline):
        return Description([("", {"": _lines(subject, subject)})])
    rows, before = [], None
    for title, env in stages_of(subject):
        parts = {p: _lines(s, getattr(before or env.spec, p)) for p, s in vars(env.spec).items()}
        if before is not None:
            parts["info"] = [line for line in parts["info"] if line.changed]
        rows.append((title, parts))
        before = env.spec
    return Description(rows)


def stages_of(env: Pipeline) -> list[tuple[str, Pipeline]]:
    """The pipeline after each stage, under that stage's name."""
    bare, *later = env.lineage()
    own = [(stage_name(s), step) for s, step in zip(env.stages, later) if not is_probe(s)]
    return [(env.name, bare), *own]


def _lines(space: Any, before: Any) -> list[_Line]:
    now, earlier = dict(named_leaves(space)), dict(named_leaves(before))
    lines = [_Line(path, _text(leaf), earlier.get(path) != leaf) for path, leaf in now.items()]
    if set(now) < set(earlier):
        lines += [_Line(path, "removed", True) for path in earlier if path not in now]
    if len(lines) <= _MOST_FIELDS:
        return lines
    shown = set(sorted(lines, key=lambda line: not line.changed)[: _MOST_FIELDS - 1])
    rest = [line for line in lines if line not in shown]
    more = _Line("…", f"{len(rest)} more fields", any(line.changed for line in rest))
    return [*(line for line in lines if line in shown), more]


def _text(leaf: Leaf) -> str:
    if not isinstance(leaf, Leaf):
        raise TypeError(
            f"describe takes a space, a spec or a pipeline; found {type(leaf).__name__}"
        )
    kind, (low, high) = f"{leaf.dtype}{list(leaf.shape)}", map(summary, leaf.bounds)
    if isinstance(leaf, Discrete):
        start = "" if low == "0" else f" from {low}"
        return f"{kind} one of {summary(leaf.arguments()['n'])}{start}"
    is_open = (low, high) == ("-inf", "inf") or (is_whole_range(leaf) and leaf.dtype != "uint8")
    return kind if is_open else f"{kind} in [{low}, {high}]"
