"""Envs whose own step dominates: with resets and episode totals, beside the bare env."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnax
import jax
from jax.lax import optimization_barrier

import jaxwrap as jw
from benchmarks.harness import OURS, Contender, Goal, Row
from benchmarks.job import Batch, Job, Outcome, from_jaxwrap, same_shapes, vmapped

_BARE, _READ = "bare env", "bare env, with its observation read"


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


def _observed(batch: Batch) -> Batch:
    """A bare env renders straight into the trajectory. One that a policy reads cannot."""

    def step(*args: Any) -> tuple[Any, Outcome]:
        state, outcome = batch.step(*args)
        return state, outcome._replace(observation=optimization_barrier(outcome.observation))

    return batch._replace(step=step)


def _row(job: Job, bare: Callable[..., Batch], **options: Any) -> Row:
    make = partial(jw.make, job.name, **options)

    def ours() -> Contender:
        env = jw.pipe(make(), jw.record_episodes(), jw.vectorize(job.num_envs))
        return job.contender(from_jaxwrap(env), env.spec.action)

    def theirs(finish: Callable[[Batch], Batch] = lambda batch: batch) -> Contender:
        batch = vmapped(bare(job.name, **options), job.num_envs)
        return job.contender(finish(batch), make().spec.action)

    contenders = {OURS: ours, _BARE: theirs, _READ: partial(theirs, _observed)}
    return Row(str(job), contenders, [Goal(_BARE, 0.9), Goal(_READ, None)], agree=same_shapes)


def rows() -> Iterator[Row]:
    for game in ("Breakout", "Asterix", "Freeway"):
        yield _row(Job(f"{game}-MinAtar", 1024, steps=32), _minatar)
    yield _row(Job("jumanji/Snake-v1", 1024, steps=32), _jumanji)
    yield _row(Job("jumanji/Game2048-v1", 1024, steps=32), _jumanji)
    yield _row(Job("brax/ant", 128, steps=16), _brax, backend="spring")
