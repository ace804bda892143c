"""Whether memory stays flat over many policies and envs, and what a call of `rollout` costs.

Run it as `python -m benchmarks.memory`, on Linux.
"""

import argparse
import gc
import pathlib
import resource
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxwrap as jw

_KEY = jax.random.key(0)


class _Table(jw.Env):
    """Walks along an array of 4 MB."""

    spec = jw.Spec(jw.Box(), jw.Discrete(2))

    def __init__(self, seed: int):
        self.table = jnp.full(2**20, float(seed))

    def reset(self, key: jax.Array, params: None = None) -> tuple:
        return self.step(key, jnp.int32(0), 0)

    def step(self, key: jax.Array, state: jax.Array, action: Any, params: None = None) -> tuple:
        return state + action, jw.TimeStep(self.table[state + action])


def _greedy(weights: jax.Array, epsilon: float, depth: int = 0) -> Callable:
    """A fresh policy, whose structure differs for each `depth`."""

    def act(carry: None, key: jax.Array, step: jw.TimeStep) -> tuple:
        scores = jax.nn.relu(step.observation @ weights)
        for bit in f"{depth:b}":
            scores = scores + 1 if bit == "1" else scores * 2
        explore = jax.random.uniform(key, scores.shape[:1]) < epsilon
        return (
            carry,
            jnp.where(explore, jax.random.categorical(key, scores), scores.argmax(1)),
            None,
        )

    return act


def _megabytes() -> float:
    gc.collect()
    pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 2**20


def _memory(title: str, count: int, work: Callable[[int], Any]) -> None:
    """Print the resident memory after each quarter. The bounded caches fill in the first."""
    sizes = []
    for quarter in np.array_split(range(count), 4):
        for index in quarter.tolist():
            jax.block_until_ready(work(index))
        sizes.append(_megabytes())
    each = (sizes[-1] - sizes[0]) * 1024 / (count * 3 / 4)
    print(f"{count:,} {title}: {', '.join(f'{x:.0f}' for x in sizes)} MB; {each:.1f} kB each")


def _milliseconds(work: Callable[[], Any]) -> float:
    """The CPU time of a call."""
    jax.block_until_ready(work())
    rounds = []
    for _ in range(5):
        start = time.process_time()
        for _ in range(20):
            jax.block_until_ready(work())
        rounds.append((time.process_time() - start) * 1000 / 20)
    return statistics.median(rounds)


def main() -> None:
    parts = "calls", "policies", "structures", "envs"
    parser = argparse.ArgumentParser("python -m benchmarks.memory", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--share", type=float, default=1, help="of the usual numbers of calls")
    args = parser.parse_args()

    env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(8))
    state, step = env.reset(_KEY)
    weights = jnp.ones((4, 2))

    def roll(policy: Callable | None) -> Any:
        return jw.rollout(env, policy, _KEY, state, step, 8)

    def discard_env(seed: int) -> Any:
        own = jw.pipe(_Table(seed))
        start = own.step(_KEY, own.reset(_KEY)[0], 1)
        return jw.rollout(own, jw.policy(lambda key, x: (x > seed).astype(int)), _KEY, *start, 4)

    if "calls" in args.only:
        policy = _greedy(weights, 0.1)
        for title, work in {
            "A call with no policy": lambda: roll(None),
            "A call with a policy": lambda: roll(policy),
            "Tracing that policy": lambda: jax.make_jaxpr(_greedy(weights, 0.1))(None, _KEY, step),
        }.items():
            print(f"{title}: {_milliseconds(work):.2f} ms")
    for part, title, count, work in [
        ("policies", "fresh policies", 2000, lambda i: roll(_greedy(weights + i, 1 / (i + 1)))),
        ("structures", "new structures", 300, lambda i: roll(_greedy(weights, 0.1, i))),
        ("envs", "discarded envs of 4 MB", 200, discard_env),
    ]:
        if part in args.only:
            _memory(title, round(count * args.share), work)


if __name__ == "__main__":
    main()
