"""Count what a step costs an H100, beside the peers. It needs `jax[cuda12]`, but no GPU.

Each ratio is jaxwrap's count over that of the peer with the fewest launches, so less is better.
"""

import argparse
import statistics
from collections.abc import Callable, Iterable

import jax

from benchmarks import h100

_LAUNCH_GOALS = {"in a scan": 0.8, "through rollout": 0.6}
_OTHER_GOALS = {"bytes_moved": 1.1, "peak_bytes": 1.1, "compile_seconds": 1.5}
_HEADER = "Work", "Way", "Beside", "Launches", "Round trips", "MB moved", "Peak MB", "Compile, s"


def measured(build: Callable) -> h100.Cost:
    fn, arguments, steps = build()
    return h100.cost(fn, *arguments, steps=steps)


def show(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def figures(ours: h100.Cost, peer: h100.Cost) -> list[str]:
    scales = 1, 1, 1e6, 1e6, 1
    return [f"{a / scale:,.1f} / {b / scale:,.1f}" for a, b, scale in zip(ours, peer, scales)]


def verdict(title: str, ratios: Iterable[float], goal: float) -> str:
    mean = statistics.geometric_mean(ratios := list(ratios))
    outcome = "met" if mean <= goal else "missed"
    return f"- {title}: {mean:.2f}x, at worst {max(ratios):.2f}x; goal {goal}x, {outcome}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.launches", description=__doc__)
    parser.add_argument("--only", default="", metavar="SUBSTRING", help="rows with this in them")
    only = parser.parse_args().only
    jax.config.update("jax_platforms", "cpu")
    from benchmarks import gpu_rows  # which starts JAX

    if not (cases := [case for case in gpu_rows.cases() if only in case.work]):
        parser.error(f"no row has {only!r} in its name")
    show(*_HEADER)
    show(*["---"] * len(_HEADER))
    pairs: dict[str, list] = {}
    for case in cases:
        peer, name = min((measured(build), name) for name, build in case.peers.items())
        for way, build in case.ours.items():
            pairs.setdefault(way, []).append((ours := measured(build), peer))
            show(case.work, way, name, *figures(ours, peer))
        jax.clear_caches()

    print("\nGeometric means:\n")
    for way, costs in pairs.items():
        for field, goal in ({"launches": _LAUNCH_GOALS[way]} | _OTHER_GOALS).items():
            ratios = (getattr(ours, field) / getattr(peer, field) for ours, peer in costs)
            print(verdict(f"{field} {way}", ratios, goal))
    if only in "normalisers":
        few, many = (gpu_rows.added_by_normalisers(leaves, measured) for leaves in (3, 50))
        print(verdict(f"normalisers: {many:.1f} for 50 leaves, {few:.1f} for 3", [many / few], 2))


if __name__ == "__main__":
    main()
