"""Results as Markdown."""

import os
import platform
from collections.abc import Sequence

import jax

from benchmarks.harness import Measure, Result, Score, geometric_means

_COLUMNS = (
    "Work", "Beside", "jaxwrap", "Peer", "Ratio", "Goal",
    "Compile (ours / peer)", "Peak memory (ours / peer)",
)  # fmt: skip


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def machine() -> str:
    device = jax.devices()[0].device_kind
    versions = f"jax {jax.__version__}, Python {platform.python_version()}"
    return f"{device} ({platform.machine()}), {cores()} core{'s' * (cores() > 1)}, {versions}"


def table(results: Sequence[Result]) -> str:
    lines = [_cells(*_COLUMNS), _cells(*["---"] * len(_COLUMNS)), *map(line, results)]
    for mean, ratio in geometric_means(results).items():
        count = sum(result.mean == mean for result in results)
        title = f"**{mean.name}**", f"geometric mean of {count}"
        lines.append(_cells(*title, "", "", f"**{ratio:.2f}x**", _goal(ratio, mean.goal), "", ""))
    return "\n".join(lines)


def line(result: Result) -> str:
    scores = result.ours, result.peer
    return _cells(
        title(result),
        result.peer.name,
        *(_value(score, result.goal.measure, result.unit) for score in scores),
        f"{result.ratio:.2f}x",
        _goal(result.ratio, result.goal.ratio),
        " / ".join(_seconds(score.compile_seconds) for score in scores),
        " / ".join(_bytes(score.peak_bytes) for score in scores),
    )


def title(result: Result) -> str:
    measure = result.goal.measure
    return result.work if measure == "rate" else f"{result.work}: {measure}"


def _cells(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _goal(ratio: float, goal: float | None) -> str:
    return "" if goal is None else f"{goal:.3g}x {'met' if ratio >= goal else '**missed**'}"


def _value(score: Score, measure: Measure, unit: str) -> str:
    if measure == "rate":
        return f"{_scaled(score.work / score.median)} {unit}/s ±{score.spread:.0%}"
    if measure == "time":
        return f"{_seconds(score.median)} ±{score.spread:.0%}"
    return (_bytes if measure == "memory" else _seconds)(score.cost(measure))


def _scaled(value: float, gap: str = "") -> str:
    for prefix in ("", "k", "M", "G"):
        if value < 999.5 or prefix == "G":
            break
        value /= 1000
    return f"{value:.3g}{gap}{prefix}"


def _seconds(seconds: float | None) -> str:
    return (
        "-"
        if seconds is None
        else f"{seconds:.2f} s"
        if seconds >= 0.1
        else f"{seconds * 1000:.3g} ms"
    )


def _bytes(count: float | None) -> str:
    return "-" if count is None else f"{_scaled(count, ' ')}B"
