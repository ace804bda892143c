"""Every ratio against its goal, on one logarithmic scale."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.harness import Result, geometric_means
from benchmarks.report import title

_MET, _MISSED, _NO_GOAL, _INK, _FAINT = "#1f77b4", "#e0690f", "#8a929c", "#22272e", "#e4e7eb"
_GOAL = {"marker": "|", "markersize": 11, "markeredgewidth": 1.8, "color": _INK, "linestyle": ""}
# A group with more lines than this shows only its extremes.
_MOST_LINES = 24
_EXTREMES = 3


class _Line(NamedTuple):
    label: str
    ratio: float | None = None
    """`None` for a heading."""
    goal: float | None = None


def _lines(group: str, results: Sequence[Result]) -> list[_Line]:
    lines = [_Line(f"{title(r)} vs {r.peer.name}", r.ratio, r.goal.ratio) for r in results]
    if len(lines) > _MOST_LINES:
        lines.sort(key=lambda line: line.ratio, reverse=True)
        group += f": the best and worst of {len(lines)}"
        lines = lines[:_EXTREMES] + lines[-_EXTREMES:]
    means = geometric_means(results).items()
    return [_Line(group), *lines, *(_Line(f"Mean: {m.name}", r, m.goal) for m, r in means)]


def _draw_line(axes: Axes, y: int, line: _Line) -> None:
    margin = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center", "c": _INK}
    if line.ratio is None:
        axes.text(-0.015, y, line.label, weight="bold", size=10, **margin)
        return
    axes.text(-0.015, y, line.label, size=8.5, **margin)
    colour = _NO_GOAL if line.goal is None else _MET if line.ratio >= line.goal else _MISSED
    axes.barh(y, line.ratio - 1, height=0.62, left=1, color=colour)
    if line.goal is not None:
        axes.plot(line.goal, y, **_GOAL)
    axes.text(1.08, y, f"{line.ratio:.2f}x", size=8.5, **margin)


def draw(groups: Mapping[str, Sequence[Result]], machine: str, path: str) -> None:
    lines = [line for name, results in groups.items() if results for line in _lines(name, results)]
    figure = Figure(figsize=(6, 0.21 * len(lines) + 0.3))
    axes = figure.add_axes((0, 0, 1, 1), xscale="log")
    for y, line in enumerate(lines):
        _draw_line(axes, y, line)

    values = [1, *(x for line in lines for x in (line.ratio, line.goal) if x)]
    ticks = [0.1, 0.2, 0.5, 1, 2, 3, 5, 10, 20, 50, 100]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks], size=8.5)
    axes.set(xlim=(min(values) / 1.2, max(values) * 1.2), ylim=(len(lines), -1), yticks=[])
    axes.minorticks_off()
    axes.tick_params(length=0, labeltop=True)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color=_FAINT)
    axes.set_axisbelow(True)
    axes.axvline(1, color=_NO_GOAL, linewidth=0.8)
    axes.set_title("jaxwrap against each peer: further right is better", weight="bold", pad=46)
    axes.set_xlabel(machine, size=8.5, color=_NO_GOAL)
    keys = {"goal met": _MET, "goal missed": _MISSED, "no goal": _NO_GOAL}
    handles = [Line2D([], [], color=c, linewidth=7, label=label) for label, c in keys.items()]
    handles.append(Line2D([], [], label="goal", **_GOAL))
    above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 2}
    axes.legend(handles=handles, ncols=4, frameon=False, fontsize=8.5, **above)
    figure.savefig(path, dpi=130, bbox_inches="tight", pad_inches=0.2, facecolor="white")
