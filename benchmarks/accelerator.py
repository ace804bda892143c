"""On a GPU or TPU: the tests, then the pure-JAX rows. Needs jax, chex, flax, gymnax and pytest."""

import argparse
import contextlib
import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
from gymnax.environments.classic_control import CartPole

import jaxwrap as jw
from benchmarks import atari, cheap, images, report
from benchmarks.harness import OURS, QUICK, Contender, Effort, Goal, Row
from benchmarks.job import Job, from_gymnax, from_jaxwrap, pipeline, same_episodes
from benchmarks.runner import run_rows
from jaxwrap._compiler import lanes

# Those whose results could depend on the device, and that need no optional package.
TESTS = (
    "tests/compiler/test_lanes.py",
    "tests/stages/test_normalize.py",
    "tests/run/test_rollout.py",
    "tests/stages/test_vectorize.py",
    "tests/transforms/test_scale_and_clip.py",
    *("-k", "not draw_for_draw or CartPole or Breakout"),
)
_TEST_SECONDS, _TOTAL_SECONDS = 210, 440
_FORCED = {"gathered resets": 0, "plain where": math.inf}


class _FussyCartPole(CartPole):
    """An expensive reset: the calmest of 256 starts."""

    def reset_env(self, key: jax.Array, params: Any) -> tuple:
        starts = jax.vmap(super().reset_env, (0, None))(jax.random.split(key, 256), params)
        calmest = jnp.abs(starts[0]).sum(1).argmin()
        return jax.tree.map(lambda x: x[calmest], starts)


@contextlib.contextmanager
def _gathering_from(least_work: float) -> Iterator[None]:
    """Override the choice between gathered resets and `where`, which is made while tracing."""
    before = lanes.CPU, lanes.ACCELERATOR
    lanes.CPU, lanes.ACCELERATOR = (tuning._replace(least_work=least_work) for tuning in before)
    jax.clear_caches()
    try:
        yield
    finally:
        lanes.CPU, lanes.ACCELERATOR = before
        jax.clear_caches()


def _resets(job: Job, make: Callable[[], Any], goal: float) -> Row:
    def ours() -> Contender:
        env = pipeline(jw.from_gymnax(make()), job.num_envs)
        return job.contender(from_jaxwrap(env), env.spec.action)

    def forced(least_work: float) -> Contender:
        with _gathering_from(least_work):
            return ours()

    def theirs() -> Contender:
        return job.contender(from_gymnax(make(), job.num_envs), jw.from_gymnax(make()).spec.action)

    contenders = {name: partial(forced, least) for name, least in _FORCED.items()}
    goals = [Goal("gymnax", goal), *(Goal(name, None) for name in _FORCED)]
    return Row(str(job), contenders | {OURS: ours, "gymnax": theirs}, goals, agree=same_episodes)


def rows(small: bool) -> Iterator[Row]:
    """The most telling rows come first, in case time runs out."""
    yield atari.speed(4 if small else 512, goal=2)
    yield images.row((210, 160), (84, 84), 8 if small else 2048, {"jax.image.resize": 2})
    for num_envs in [256] if small else [16384, 10**6, 1024]:
        yield _resets(Job("Expensive reset", min(num_envs, 131072)), _FussyCartPole, 2)
        for name in ["CartPole-v1"] if small else ["CartPole-v1", "Pendulum-v1", "Acrobot-v1"]:
            yield _resets(cheap.job(name, num_envs), lambda name=name: gymnax.make(name)[0], 1)


def _until(deadline: float, rows: Iterator[Row]) -> Iterator[Row]:
    for row in rows:
        if time.monotonic() < deadline:
            yield row
        else:
            print(f"Out of time, so not run: {row.work}")


def _tests_pass() -> bool:
    """In another process, and before this one starts JAX, which takes most of a GPU's memory."""
    command = [sys.executable, "-m", "pytest", "-q", *TESTS]
    try:
        done = subprocess.run(command, cwd=Path(__file__).parents[1], timeout=_TEST_SECONDS)
    except subprocess.TimeoutExpired:
        print(f"\nThe tests were stopped, unfinished, after {_TEST_SECONDS} s.")
        return False
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny batches, to try it on a CPU")
    parser.add_argument("--no-tests", action="store_true", help="only the rows")
    args = parser.parse_args()
    deadline = time.monotonic() + _TOTAL_SECONDS
    passed = args.no_tests or _tests_pass()
    if jax.default_backend() == "cpu" and not args.small:
        parser.error("JAX finds no accelerator; add --small to try this on the CPU")
    results = run_rows(_until(deadline, rows(args.small)), QUICK if args.small else Effort())
    print(f"{report.machine()}\n\n{report.table(results)}")
    sys.exit(0 if passed else "The tests did not pass; see above.")


if __name__ == "__main__":
    main()
