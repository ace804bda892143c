"""Stages that step or batch the env, beside the same written by hand on gymnax."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnax
import jax
import jax.numpy as jnp

import jaxwrap as jw
from benchmarks import plain
from benchmarks.harness import OURS, Goal, Row
from benchmarks.job import Batch, Job, Outcome, from_jaxwrap, same_shapes, vmapped

_JOB = Job("Pendulum-v1", 1024, calls=2)
_MOST_NOOPS = 30


def _gravity(key: jax.Array) -> jax.Array:
    return jax.random.uniform(key, minval=5, maxval=15)


def _by_hand(noops: bool = False, random_gravity: bool = False) -> Batch:
    env, params = gymnax.make(_JOB.name)

    def reset(key: jax.Array) -> tuple:
        keys = jax.random.split(key, 3)
        observation, state = env.reset_env(keys[0], params)
        if noops:
            count = jax.random.randint(keys[1], (), 1, _MOST_NOOPS + 1)
            observation, state = jax.lax.fori_loop(
                0,
                count,
                lambda _, now: env.step_env(key, now[1], jnp.zeros(1), params)[:2],
                (observation, state),
            )
        return (state, _gravity(keys[2]) if random_gravity else None), observation

    def step(key: jax.Array, state: tuple, action: Any) -> tuple[tuple, Outcome]:
        inner, gravity = state
        own = params.replace(g=gravity) if random_gravity else params
        observation, inner, reward, done, _ = env.step_env(key, inner, action, own)
        return (inner, gravity), Outcome(observation, reward, done | env.is_truncated(inner, own))

    return vmapped(plain.with_resets(reset, step), _JOB.num_envs)


def _row(title: str, before: list, after: list, by_hand: Callable[[], Batch]) -> Row:
    def ours() -> Batch:
        batch = jw.record_episodes(), jw.vectorize(_JOB.num_envs)
        return from_jaxwrap(jw.pipe(jw.make(_JOB.name), *before, *batch, *after))

    def contender(batch: Callable[[], Batch]) -> Any:
        return _JOB.contender(batch(), jw.make(_JOB.name).spec.action)

    contenders = {OURS: partial(contender, ours), "by hand": partial(contender, by_hand)}
    return Row(f"{title} on {_JOB}", contenders, [Goal("by hand", 1)], agree=same_shapes)


def rows() -> Iterator[Row]:
    drawn = jw.randomize(lambda key, params: params.replace(g=_gravity(key)))
    yield _row("noop_reset", [jw.noop_reset(_MOST_NOOPS)], [], partial(_by_hand, noops=True))
    yield _row("randomize", [drawn], [], partial(_by_hand, random_gravity=True))
    scaled = partial(plain.with_scaled_rewards, num_envs=_JOB.num_envs)
    yield _row("normalize_reward", [], [jw.normalize_reward()], lambda: scaled(_by_hand()))
