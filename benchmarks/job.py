"""The job that the environment rows time, and how jaxwrap and gymnax each do it.

A batch steps through actions drawn beforehand. Observations, rewards and `done` are stored,
and each env's last episode totals are kept, so that XLA can drop none of the work.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.wrappers.purerl import LogWrapper
from jax.sharding import Mesh

import jaxwrap as jw
from benchmarks.harness import Contender, compiled, drawn, untimed


class Outcome(NamedTuple):
    observation: Any
    reward: jax.Array
    done: jax.Array
    totals: tuple = ()
    """The episode's return and length, which need only be right where `done`."""


class Batch(NamedTuple):
    """A batch of envs from any library."""

    reset: Callable[[jax.Array], Any]
    step: Callable[[jax.Array, Any, Any], tuple[Any, Outcome]]


class Job(NamedTuple):
    """`calls` rollouts of `steps` steps, which together span the env's usual episode."""

    name: str
    num_envs: int
    steps: int = 100
    calls: int = 1

    def __str__(self) -> str:
        return f"{self.name}, {self.num_envs:,} envs"

    def actions(self, space: Any) -> Any:
        return drawn(space, self.steps, self.num_envs)

    def no_totals(self) -> tuple:
        return jnp.zeros(self.num_envs), jnp.zeros(self.num_envs)

    def rollout(self, batch: Batch) -> Callable[[tuple, Any], tuple]:
        """`(carry, actions) -> (carry, stored)`, as a user's own scan."""

        def advance(loop: tuple, inputs: tuple) -> tuple:
            (state, totals), (key, action) = loop, inputs
            state, outcome = batch.step(key, state, action)
            return (state, latest(totals, outcome)), outcome._replace(totals=())

        def rollout(carry: tuple, actions: Any) -> tuple:
            key, *loop = carry
            keys = jax.random.split(key, self.steps + 1)
            loop, stored = jax.lax.scan(advance, tuple(loop), (keys[1:], actions))
            return (keys[0], *loop), stored

        return rollout

    def start(self, batch: Batch) -> tuple:
        return jax.random.key(0), batch.reset(jax.random.key(2)), self.no_totals()

    def through_rollout(self, env: jw.Pipeline) -> tuple[Callable, Callable[[], tuple]]:
        """`rollout` and `start`, with `jw.rollout` in the place of the scan."""

        def policy(carry: tuple, key: jax.Array, step: jw.TimeStep) -> tuple:
            actions, time, totals = carry
            action = jax.tree.map(lambda x: x[time], actions)
            return (actions, time + 1, latest(totals, outcome_of(step))), action, None

        def rollout(carry: tuple, actions: Any) -> tuple:
            key, state, step, totals = carry
            key, own = jax.random.split(key)
            options = {"carry": (actions, 0, totals), "keep": ("observation", "reward", "done")}
            (state, last, (*_, totals)), stored = jw.rollout(
                env, policy, own, state, step, self.steps, **options
            )
            # As in the scan, nothing reads the final observations.
            return (key, state, last.replace(final=step.final), totals), stored

        return rollout, lambda: (jax.random.key(0), *env.reset(jax.random.key(2)), self.no_totals())

    def contender(self, batch: Batch, action_space: Any) -> Contender:
        carry, actions = untimed(lambda: self.start(batch))(), self.actions(action_space)
        work = self.steps * self.num_envs
        return compiled(self.rollout(batch), carry, actions, work=work, calls=self.calls)


def latest(totals: tuple, outcome: Outcome) -> tuple:
    """The totals of the last episode that each env finished."""
    if not outcome.totals:
        return totals
    return tuple(jnp.where(outcome.done, new, old) for new, old in zip(outcome.totals, totals))


def same_shapes(ours: tuple, theirs: tuple) -> None:
    """Each step stores the same arrays."""
    a, b = ([(x.shape[1:], x.dtype) for x in jax.tree.leaves(out)] for _, out in (ours, theirs))
    assert a == b, (a, b)


def same_episodes(ours: tuple, theirs: tuple) -> None:
    """Libraries use their keys differently, so they can agree only on average."""
    same_shapes(ours, theirs)
    for (*_, (returns, lengths)), stored in (ours, theirs):
        assert np.mean(lengths > 0) > 0.9, "episodes do not finish"
        assert np.any(returns != 0), "returns are not recorded"
        assert abs(np.mean(stored.observation)) < 0.5 < np.std(stored.observation) < 2, "raw"
    for a, b in zip(ours[0][-1], theirs[0][-1]):
        error = np.sqrt((np.var(a) + np.var(b)) / a.size)
        assert abs(np.mean(a) - np.mean(b)) <= 5 * error + 1e-3, (np.mean(a), np.mean(b))


def pipeline(env: jw.Env, num_envs: int, mesh: Mesh | None = None) -> jw.Pipeline:
    return jw.pipe(
        env, jw.record_episodes(), jw.vectorize(num_envs, mesh=mesh), jw.normalize_observation()
    )


def outcome_of(step: jw.TimeStep) -> Outcome:
    totals = tuple(step.info[k] for k in ("episode_return", "episode_length") if k in step.info)
    return Outcome(step.observation, step.reward, step.done, totals)


def from_jaxwrap(env: jw.Pipeline) -> Batch:
    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        state, step = env.step(key, state, action)
        return state, outcome_of(step)

    return Batch(lambda key: env.reset(key)[0], step)


def from_gymnax(env: Any, num_envs: int) -> Batch:
    env = LogWrapper(env)

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        observation, state, reward, terminated, truncated, info = env.step(key, state, action)
        totals = info["returned_episode_returns"], info["returned_episode_lengths"]
        return state, Outcome(observation, reward, terminated | truncated, totals)

    batch = vmapped(Batch(lambda key: env.reset(key)[1], step), num_envs)
    return normalized(batch, env.observation_space(env.default_params).shape)


def vmapped(one: Batch, num_envs: int) -> Batch:
    return Batch(
        lambda key: jax.vmap(one.reset)(jax.random.split(key, num_envs)),
        lambda key, *rest: jax.vmap(one.step)(jax.random.split(key, num_envs), *rest),
    )


def normalized(batch: Batch, shape: tuple[int, ...]) -> Batch:
    """A plain running normaliser, for the libraries that have none."""

    def reset(key: jax.Array) -> tuple:
        return batch.reset(key), (jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def step(key: jax.Array, state: tuple, action: Any) -> tuple[Any, Outcome]:
        inner, (count, mean, variance) = state
        inner, outcome = batch.step(key, inner, action)
        x = outcome.observation
        count += len(x)
        weight, shift = len(x) / count, x.mean(0) - mean
        mean += weight * shift
        variance += weight * (x.var(0) + (1 - weight) * shift**2 - variance)
        x = (x - mean) * jax.lax.rsqrt(variance + 1e-8)
        return (inner, (count, mean, variance)), outcome._replace(observation=x)

    return Batch(reset, step)
