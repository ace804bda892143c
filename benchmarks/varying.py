"""What it costs to let things vary: tunables, per-env params, stacked agents and `evaluate`."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

import jaxwrap as jw
from benchmarks.harness import OURS, Contender, Goal, Row, close, stateless
from benchmarks.job import Batch, Job, Outcome, from_jaxwrap, outcome_of

_BY_HAND = "plain jax.numpy"
_TUNABLES = {
    "add_noise": (jw.add_noise, jw.tunable("x", 0.1)),
    "time_limit": (jw.time_limit, jw.tunable("x", 50)),
    "scale_observation": (jw.scale_observation, jw.tunable("x", 3.0, 1, 9)),
    "clip_action": (lambda x: jw.clip_action(high=x), jw.tunable("x", 1.0, 0, 2)),
}


def _same_outputs(ours: tuple, theirs: tuple) -> None:
    close(ours[1], theirs[1], tolerance=0.01)


def _row(work: str, job: Job, action: Any, peer: str, *batches: Callable[[], Batch]) -> Row:
    def contender(batch: Callable[[], Batch]) -> Contender:
        return job.contender(batch(), action)

    contenders = {name: partial(contender, batch) for name, batch in zip((OURS, peer), batches)}
    return Row(f"{work}: {job}", contenders, [Goal(peer, 0.95)], agree=_same_outputs)


def _tunable(name: str, job: Job) -> Row:
    bare, (stage, option) = jw.make(job.name), _TUNABLES[name]

    def batch(value: Any) -> Batch:
        return from_jaxwrap(jw.pipe(bare, stage(value), jw.vectorize(job.num_envs)))

    batches = partial(batch, option), partial(batch, option.default)
    return _row(f"Tunable {name}", job, bare.spec.action, "its constant", *batches)


def _per_env(job: Job) -> Row:
    single = jw.pipe(jw.make(job.name), jw.autoreset())
    env, defaults = jw.pipe(single, jw.vectorize(job.num_envs)), single.default_params
    gravities = jnp.linspace(8, 12, job.num_envs)

    def batch(reset: Callable, step: Callable) -> Batch:
        def advance(*args: Any) -> tuple:
            state, result = step(*args)
            return state, outcome_of(result)

        return Batch(lambda key: reset(key)[0], advance)

    def by_hand(method: Callable, key: jax.Array, *args: Any) -> tuple:
        each = jax.vmap(lambda g, *args: method(*args, defaults.replace(g=g)))
        return each(gravities, jax.random.split(key, job.num_envs), *args)

    params = defaults.replace(g=jw.per_env(gravities))
    ours = partial(batch, partial(env.reset, params=params), partial(env.step, params=params))
    theirs = partial(batch, partial(by_hand, single.reset), partial(by_hand, single.step))
    return _row("Per-env params", job, env.spec.action, _BY_HAND, ours, theirs)


def _stacked(job: Job) -> Row:
    with contextlib.redirect_stdout(None):
        raw = jw.pipe(jw.make(job.name), jw.vectorize(job.num_envs))
    env, agents = jw.pipe(raw, jw.stack_agents()), raw.spec.agents
    width = env.spec.observation["agents"].shape[-1]

    def ours(key: jax.Array, state: Any, action: jax.Array) -> tuple:
        state, step = env.step(key, state, action)
        seen = step.observation["agents"], step.observation["alive"]
        return state, Outcome(seen, step.reward, step.done)

    def by_hand(key: jax.Array, state: Any, action: jax.Array) -> tuple:
        state, step = raw.step(key, state, dict(zip(agents, action.T)))
        own = [step.observation[agent] for agent in agents]
        padded = jnp.stack([jnp.pad(x, ((0, 0), (0, width - x.shape[1]))) for x in own], 1)
        ended = jnp.stack([step.info["agent_terminated"][agent] for agent in agents], 1)
        reward = jnp.stack([step.reward[agent] for agent in agents], 1)
        return state, Outcome((padded, ~ended | step.done[:, None]), reward, step.done)

    batches = (
        lambda: Batch(lambda key: env.reset(key)[0], ours),
        lambda: Batch(lambda key: raw.reset(key)[0], by_hand),
    )
    return _row("stack_agents", job, env.spec.action, _BY_HAND, *batches)


def _evaluation(name: str, num_envs: int) -> Row:
    """Every episode lasts to the limit, so stopping early gains nothing."""
    env = jw.pipe(jw.make(name), jw.record_episodes(), jw.vectorize(num_envs))
    length, idle = env.spec.max_steps, jw.policy(lambda key, x: -x[:, 2:])

    def fixed_length(key: jax.Array) -> dict:
        start = env.reset(jax.random.split(key)[0])
        _, trajectory = jw.rollout(env, idle, key, *start, length, keep=("done", "info"))
        return jw.episode_stats(trajectory, first_only=True)

    timed = partial(stateless, work=length * num_envs)
    contenders = {
        OURS: partial(timed, partial(jw.evaluate, env, idle), jax.random.key(0)),
        "a rollout": partial(timed, fixed_length, jax.random.key(0)),
    }
    work = f"evaluate: {name}, {num_envs:,} envs"
    return Row(work, contenders, [Goal("a rollout", 1)], agree=_same_outputs)


def rows() -> Iterator[Row]:
    for num_envs in 64, 4096:
        yield from (_tunable(name, Job("Pendulum-v1", num_envs)) for name in _TUNABLES)
        yield _per_env(Job("Pendulum-v1", num_envs))
        yield _stacked(Job("jaxmarl/MPE_simple_speaker_listener_v4", num_envs))
        yield _evaluation("Pendulum-v1", num_envs)
