"""A gymnax env as a batch in each library, with auto-reset, episode totals and normalisation."""

import importlib.util
import warnings
from collections.abc import Callable
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
from gymnax.wrappers.compat import LegacyStepAPIWrapper

import jaxwrap as jw
from benchmarks.harness import OURS
from benchmarks.job import (
    Batch,
    Outcome,
    from_gymnax,
    from_jaxwrap,
    normalized,
    pipeline,
    vmapped,
)


def with_jaxwrap(name: str, num_envs: int) -> Batch:
    return from_jaxwrap(pipeline(jw.make(name), num_envs))


def with_gymnax(name: str, num_envs: int) -> Batch:
    return from_gymnax(gymnax.make(name)[0], num_envs)


def with_envelope(name: str, num_envs: int, pool_size: int | None = None) -> Batch:
    import envelope
    from envelope import wrappers

    env = wrappers.EpisodeStatisticsWrapper(envelope.create(f"gymnax::{name}"))
    if pool_size:
        env = wrappers.PooledInitVmapWrapper(env, batch_size=num_envs, pool_size=pool_size)
    else:
        env = wrappers.VmapWrapper(wrappers.AutoResetWrapper(env), batch_size=num_envs)
    # Left to itself it refuses Catch, which declares integers but emits floats.
    statistics = jax.ShapeDtypeStruct(_shape(name), jnp.float32)
    env = wrappers.ObservationNormalizationWrapper(env, stats_spec=statistics)

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        state, info = env.step(state, action)
        totals = info.final.stats.reward, info.final.stats.length
        return state, Outcome(info.obs, info.reward, info.terminated | info.truncated, totals)

    return Batch(lambda key: env.init(key)[0], step)


def with_jaxnasium(name: str, num_envs: int) -> Batch:
    from jaxnasium import wrappers

    env = wrappers.LogWrapper(wrappers.GymnaxWrapper(gymnax.make(name)[0]))
    env = wrappers.NormalizeVecObsWrapper(wrappers.VecEnvWrapper(env))

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        step, state = env.step(jax.random.split(key, num_envs), state, action)
        totals = step.info["returned_episode_returns"], step.info["returned_episode_lengths"]
        done = step.terminated | step.truncated
        return state, Outcome(step.observation, step.reward, done, totals)

    return Batch(lambda key: env.reset(jax.random.split(key, num_envs))[1], step)


def with_stoa(name: str, num_envs: int) -> Batch:
    from stoa.core_wrappers.episode_metrics import RecordEpisodeMetrics
    from stoa.core_wrappers.vmap import VmapWrapper
    from stoa.env_adapters.gymnax import GymnaxToStoa

    # The adapter keeps gymnax's auto-reset, so stoa's own on top would pay for resets twice.
    env = VmapWrapper(RecordEpisodeMetrics(GymnaxToStoa(_five_valued(name))), num_envs)

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        state, step = env.step(state, action)
        metrics = step.extras["episode_metrics"]
        totals = metrics["episode_return"], metrics["episode_length"]
        return state, Outcome(step.observation, step.reward, step.done(), totals)

    return normalized(Batch(lambda key: env.reset(key)[0], step), _shape(name))


def with_gxm(name: str, num_envs: int) -> Batch:
    from gxm.adapters.gymnax import wrap
    from gxm.wrappers import RecordEpisodeStatistics

    env = RecordEpisodeStatistics(wrap(_five_valued(name)))

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        state, step = env.step(key, state, action)
        totals = step.info["episodic_return"], step.info["episode_length"]
        return state, Outcome(step.next_obs, step.reward, step.done, totals)

    return normalized(vmapped(Batch(lambda key: env.init(key)[0], step), num_envs), _shape(name))


def _five_valued(name: str) -> Any:
    """The `step` of gymnax before 1.0, which stoa's and gxm's adapters expect."""
    return LegacyStepAPIWrapper(gymnax.make(name)[0])


def _shape(name: str) -> tuple[int, ...]:
    env, params = gymnax.make(name)
    return env.observation_space(params).shape


def is_installed(module: str) -> bool:
    if not (found := importlib.util.find_spec(module) is not None):
        warnings.warn(f'{module} is left out; get it with pip install ".[bench]"', stacklevel=2)
    return found


LIBRARIES: dict[str, Callable[[str, int], Batch]] = {
    OURS: with_jaxwrap,
    "gymnax": with_gymnax,
    "envelope": with_envelope,
    "jaxnasium": with_jaxnasium,
    "stoa": with_stoa,
    "gxm": with_gxm,
}
"""By the name that each is imported under."""
