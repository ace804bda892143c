"""Envs whose own step dominates: with resets and episode totals, beside the bare env."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnax
import jax

import jaxwrap as jw
from benchmarks.harness import OURS, Contender, Goal, Row
from benchmarks.job import Batch, Job, Outcome, from_jaxwrap, same_shapes, vmapped

_BARE = "bare env"


def _minatar(name: str) -> Batch:
    env, params = gymnax.make(name)

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        observation, state, reward, done, _ = env.step_env(key, state, action, params)
        return state, Outcome(observation, reward, done)

    return Batch(lambda key: env.reset_env(key, params)[1], step)


def _jumanji(name: str) -> Batch:
    import jumanji

    env = jumanji.make(name.removeprefix("jumanji/"))

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        state, step = env.step(state, action)
        return state, Outcome(step.observation, step.reward, step.last())

    return Batch(lambda key: env.reset(key)[0], step)


def _brax(name: str, **options: Any) -> Batch:
    from brax import envs

    env = envs.get_environment(name.removeprefix("brax/"), **options)

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        state = env.step(state, action)
        return state, Outcome(state.obs, state.reward, state.done != 0)

    return Batch(env.reset, step)


def _row(job: Job, bare: Callable[..., Batch], **options: Any) -> Row:
    make = partial(jw.make, job.name, **options)

    def ours() -> Contender:
        env = jw.pipe(make(), jw.record_episodes(), jw.vectorize(job.num_envs))
        return job.contender(from_jaxwrap(env), env.spec.action)

    def theirs() -> Contender:
        return job.contender(vmapped(bare(job.name, **options), job.num_envs), make().spec.action)

    return Row(str(job), {OURS: ours, _BARE: theirs}, [Goal(_BARE, 0.9)], agree=same_shapes)


def rows() -> Iterator[Row]:
    for game in ("Breakout", "Asterix", "Freeway"):
        yield _row(Job(f"{game}-MinAtar", 1024, steps=32), _minatar)
    yield _row(Job("jumanji/Snake-v1", 1024, steps=32), _jumanji)
    yield _row(Job("jumanji/Game2048-v1", 1024, steps=32), _jumanji)
    yield _row(Job("brax/ant", 128, steps=16), _brax, backend="spring")
