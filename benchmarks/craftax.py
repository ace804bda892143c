"""An expensive reset: Craftax-Classic, beside its own auto-reset and optimistic resets."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxwrap as jw
from benchmarks.harness import OURS, Contender, Goal, Row
from benchmarks.job import Batch, Job, Outcome, from_jaxwrap, same_shapes, vmapped

NAME = "Craftax-Classic-Symbolic-v1"
_JOB = Job(NAME, 256, steps=24)
_BRIEF = _JOB._replace(steps=4)  # for the auto-reset, which is many times slower
_ACTIONS = jw.Discrete(17)
_ENVS_PER_RESET = 16
_SETTLING_STEPS = 480
_OWN, _OPTIMISTIC = "its auto-reset", f"optimistic, 1 in {_ENVS_PER_RESET}"


def _ours() -> Contender:
    env = jw.pipe(jw.make(f"craftax/{_JOB.name}"), jw.vectorize(_JOB.num_envs))
    contender = _JOB.contender(from_jaxwrap(env), _ACTIONS)
    # Our cost depends on how many envs finish, which takes a few episodes to even out.
    # The peers make as many worlds in their first step as in any other.
    ended = [np.mean(contender.run()[1].done) for _ in range(_SETTLING_STEPS // _JOB.steps)]
    assert np.mean(ended[len(ended) // 2 :]) > 0.004, "too few episodes end for a steady state"
    return contender


def own(num_envs: int, auto_reset: bool) -> tuple[Any, Batch]:
    from craftax.craftax_env import make_craftax_env_from_name

    env = make_craftax_env_from_name(_JOB.name, auto_reset)

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        observation, state, reward, done, _ = env.step(key, state, action)
        return state, Outcome(observation, reward, done)

    return env, vmapped(Batch(lambda key: env.reset(key)[1], step), num_envs)


def _optimistic() -> Contender:
    """Make a few worlds in every step and deal them out, twice over if too many envs finish."""
    env, batch = own(_JOB.num_envs, auto_reset=False)
    worlds = _JOB.num_envs // _ENVS_PER_RESET

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        step_key, reset_key = jax.random.split(key)
        state, outcome = batch.step(step_key, state, action)
        fresh = jax.vmap(env.reset)(jax.random.split(reset_key, worlds))
        dealt = jnp.cumsum(outcome.done) % worlds
        observation, state = jax.tree.map(
            lambda new, old: jax.vmap(jnp.where)(outcome.done, new[dealt], old),
            fresh,
            (outcome.observation, state),
        )
        return state, outcome._replace(observation=observation)

    return _JOB.contender(batch._replace(step=step), _ACTIONS)


def rows() -> Iterator[Row]:
    contenders = {
        OURS: _ours,
        _OWN: lambda: _BRIEF.contender(own(_JOB.num_envs, auto_reset=True)[1], _ACTIONS),
        _OPTIMISTIC: _optimistic,
    }
    yield Row(str(_JOB), contenders, [Goal(_OWN, 12), Goal(_OPTIMISTIC, 1.3)], agree=same_shapes)
