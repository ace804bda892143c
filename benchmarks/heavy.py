"""Envs whose own step dominates, beside the suite's own batching and resets, and the bare env."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnax
import jax

import jaxwrap as jw
from benchmarks.harness import OURS, Contender, Goal, Row
from benchmarks.job import Batch, Job, Outcome, from_jaxwrap, same_shapes, vmapped

_BARE, _OWN = "bare env", "its own wrappers"


def _gymnax(job: Job, resets: bool) -> Batch:
    env, params = gymnax.make(job.name)

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        observation, state, reward, *ends, _ = (env.step if resets else env.step_env)(
            key, state, action, params
        )
        return state, Outcome(observation, reward, ends[0] | ends[-1])

    return vmapped(Batch(lambda key: env.reset_env(key, params)[1], step), job.num_envs)


def _jumanji(job: Job, resets: bool, all_lanes: bool = False) -> Batch:
    import jumanji
    from jumanji import wrappers

    env = jumanji.make(job.name.removeprefix("jumanji/"))
    if resets and not all_lanes:
        env = wrappers.VmapAutoResetWrapper(env)
    else:
        env = wrappers.VmapWrapper(wrappers.AutoResetWrapper(env) if resets else env)

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        state, step = env.step(state, action)
        return state, Outcome(step.observation, step.reward, step.last())

    return Batch(lambda key: env.reset(jax.random.split(key, job.num_envs))[0], step)


def _brax(job: Job, resets: bool, **options: Any) -> Batch:
    """Its own auto-reset goes back to the env's first start, and so computes none."""
    from brax import envs

    env = envs.get_environment(job.name.removeprefix("brax/"), **options)
    env = envs.training.wrap(env) if resets else envs.training.VmapWrapper(env)

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        state = env.step(state, action)
        return state, Outcome(state.obs, state.reward, state.done != 0)

    def reset(key: jax.Array) -> Any:
        return env.reset(jax.random.key_data(jax.random.split(key, job.num_envs)))

    return Batch(reset, step)


def _pgx(job: Job, resets: bool) -> Batch:
    import pgx
    from pgx.experimental import auto_reset

    env = pgx.make(job.name.removeprefix("pgx/"))
    advance = auto_reset(env.step, env.init) if resets else env.step

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        state = advance(state, action, key)
        seen = state.legal_action_mask, state.current_player, state.observation
        return state, Outcome(seen, state.rewards, state.terminated | state.truncated)

    return vmapped(Batch(env.init, step), job.num_envs)


def _xminigrid(job: Job, resets: bool) -> Batch:
    import xminigrid
    from xminigrid.wrappers import GymAutoResetWrapper

    env, params = xminigrid.make(job.name.removeprefix("xminigrid/"))
    env = GymAutoResetWrapper(env) if resets else env

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        state = env.step(params, state, action)
        return state, Outcome(state.observation, state.reward, state.last())

    return vmapped(Batch(partial(env.reset, params), step), job.num_envs)


def _navix(job: Job, resets: bool) -> Batch:
    import navix

    env = navix.make(job.name.removeprefix("navix/"))

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        state = (env.step if resets else env._step)(state, action)
        return state, Outcome(state.observation, state.reward, state.is_done())

    return vmapped(Batch(env.reset, step), job.num_envs)


def _jaxmarl(job: Job, resets: bool) -> Batch:
    import jaxmarl

    env = jaxmarl.make(job.name.removeprefix("jaxmarl/"))

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        advance = env.step if resets else env.step_env
        observation, state, reward, done, _ = advance(key, state, dict(action))
        return state, Outcome(observation, reward, done["__all__"])

    return vmapped(Batch(lambda key: env.reset(key)[1], step), job.num_envs)


def _row(job: Job, suite: Callable[..., Batch], **options: Any) -> Row:
    make = partial(jw.make, job.name, **options)

    def ours() -> Contender:
        env = jw.pipe(make(), jw.vectorize(job.num_envs))
        return job.contender(from_jaxwrap(env), env.spec.action)

    def theirs(**way: bool) -> Contender:
        return job.contender(suite(job, **way, **options), make().spec.action)

    peers = {_OWN: partial(theirs, resets=True)}
    if suite is _jumanji:
        peers["vmap of its auto-reset"] = partial(theirs, resets=True, all_lanes=True)
    goals = [*(Goal(name, 1) for name in peers), Goal(_BARE, None)]
    contenders = {OURS: ours, **peers, _BARE: partial(theirs, resets=False)}
    return Row(str(job), contenders, goals, agree=same_shapes)


def rows() -> Iterator[Row]:
    for game in ("Breakout", "Asterix", "Freeway"):
        yield _row(Job(f"{game}-MinAtar", 1024, steps=32), _gymnax)
    for game in ("Snake-v1", "Tetris-v0", "Game2048-v1", "Maze-v0"):
        yield _row(Job(f"jumanji/{game}", 1024, steps=32), _jumanji)
    yield _row(Job("pgx/connect_four", 1024, steps=32), _pgx)
    yield _row(Job("xminigrid/MiniGrid-DoorKey-8x8", 1024, steps=32), _xminigrid)
    yield _row(Job("navix/Navix-DoorKey-8x8-v0", 1024, steps=32), _navix)
    yield _row(Job("jaxmarl/MPE_simple_spread_v3", 1024, steps=26), _jaxmarl)
    yield _row(Job("brax/ant", 128, steps=16), _brax, backend="spring")
