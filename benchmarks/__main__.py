"""Time jaxwrap beside its peers. Progress goes to stderr, and a Markdown table to stdout."""

import argparse
import os

from benchmarks import report
from benchmarks.harness import QUICK, Effort
from benchmarks.runner import run_group

GROUPS = (
    "cheap", "mesh", "heavy", "craftax", "images", "atari", "fused", "transforms", "usage", "size",
    "varying", "stages", "simulators", "physics", "recorded",
)  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}")
    parser.add_argument("--only", default="", metavar="SUBSTRING", help="rows with this in them")
    parser.add_argument("--one-core", action="store_true", help="pin to one core (Linux)")
    parser.add_argument("--quick", action="store_true", help="one round, to see that rows run")
    parser.add_argument("--chart", metavar="PATH", help="draw the ratios against their goals")
    args = parser.parse_args()
    if unknown := [group for group in args.groups if group not in GROUPS]:
        parser.error(f"no group {unknown[0]!r}; choose from {', '.join(GROUPS)}")
    if args.one_core:  # each group's process inherits this before it starts JAX
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    effort = QUICK if args.quick else Effort()
    groups = {group: run_group(group, effort, args.only) for group in args.groups or GROUPS}
    results = [result for group in groups.values() for result in group]
    if not results:
        parser.error(f"no row has {args.only!r} in its name")
    print(f"{report.machine()}\n\n{report.table(results)}")
    if args.chart:
        from benchmarks.chart import draw

        draw(groups, report.machine(), args.chart)


if __name__ == "__main__":
    main()
