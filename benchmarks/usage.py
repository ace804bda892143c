"""Other ways in: a Python loop, `jw.rollout`, `jw.to_gymnax`, and the wait for the first step."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnax
import jax

import jaxwrap as jw
from benchmarks import cheap
from benchmarks.harness import OURS, Contender, Goal, Row, close, compiled, drawn
from benchmarks.job import Batch, Job, from_gymnax, pipeline, same_episodes
from benchmarks.peers import with_gymnax, with_jaxwrap

_SCAN = "jaxwrap in a scan"
_LOOP_STEPS = 500


def _python_loop(name: str) -> Row:
    def looped(state: Any, step: Callable) -> Contender:
        keys = list(jax.random.split(jax.random.key(1), _LOOP_STEPS))
        actions = list(drawn(jw.make(name).spec.action, _LOOP_STEPS))

        def run() -> Any:
            now = state
            for key, action in zip(keys, actions):
                now, observation = step(key, now, action)
            return observation

        return Contender(run, _LOOP_STEPS)

    def ours() -> Contender:
        env = jw.pipe(jw.make(name), jw.autoreset())

        def step(key: jax.Array, state: Any, action: Any) -> tuple:
            state, step = env.step(key, state, action)
            return state, step.observation

        return looped(env.reset(jax.random.key(0))[0], step)

    def theirs() -> Contender:
        env, _ = gymnax.make(name)  # passing the params would slow each of its calls
        return looped(env.reset(jax.random.key(0))[1], lambda *args: env.step(*args)[1::-1])

    contenders = {OURS: ours, "gymnax": theirs}
    agree = partial(close, tolerance=0.01)
    return Row(f"{name}, one env in a Python loop", contenders, [Goal("gymnax", 1)], agree=agree)


def _rollout(job: Job) -> Contender:
    env = pipeline(jw.make(job.name), job.num_envs)
    rollout, start = job.through_rollout(env)
    work = job.steps * job.num_envs
    return compiled(rollout, start(), job.actions(env.spec.action), work=work, calls=job.calls)


def _as_gymnax(name: str, num_envs: int) -> Batch:
    """A trainer written for gymnax, with its own wrappers and `vmap`, and only the env swapped."""
    return from_gymnax(jw.to_gymnax(jw.make(name)), num_envs)


def _beside_the_scan(way: str, job: Job, ours: Callable[[Job], Contender]) -> Row:
    contenders = {
        OURS: partial(ours, job),
        _SCAN: partial(cheap.contender, job, with_jaxwrap),
        "gymnax": partial(cheap.contender, job, with_gymnax),
    }
    goals = [Goal(_SCAN, None), Goal("gymnax", 1)]
    return Row(f"{job}, through {way}", contenders, goals, agree=same_episodes)


def _first_step(name: str, num_envs: int) -> Row:
    def cold(library: Callable[[str, int], Batch]) -> Contender:
        key, action = jax.random.key(0), drawn(jw.make(name).spec.action, num_envs)

        def run() -> Any:
            jax.clear_caches()
            batch = library(name, num_envs)
            return jax.jit(batch.step)(key, jax.jit(batch.reset)(key), action)

        return Contender(run)

    contenders = {OURS: partial(cold, with_jaxwrap), "gymnax": partial(cold, with_gymnax)}
    work = f"{name}, {num_envs:,} envs, first step"
    return Row(work, contenders, [Goal("gymnax", 1 / 1.5, "time")])


def rows() -> Iterator[Row]:
    yield _python_loop("CartPole-v1")
    yield _python_loop("Pendulum-v1")
    job = cheap.job("CartPole-v1", 4096)
    yield _beside_the_scan("jw.rollout", job, _rollout)
    yield _beside_the_scan("jw.to_gymnax", job, partial(cheap.contender, library=_as_gymnax))
    yield _first_step("CartPole-v1", 4096)
