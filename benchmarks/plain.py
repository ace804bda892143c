"""The wrappers that people write by hand, for envs that no peer has an adapter for."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from benchmarks.job import Batch, Outcome


class Running(NamedTuple):
    """A running mean and variance."""

    samples: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def empty(cls, batch: Any) -> "Running":
        zeros = jnp.zeros(batch.shape[1:], batch.dtype)
        return cls(jnp.zeros((), batch.dtype), zeros, zeros + 1)

    def update(self, batch: jax.Array) -> "Running":
        count = self.samples + len(batch)
        weight, shift = len(batch) / count, batch.mean(0) - self.mean
        variance = (1 - weight) * (self.variance + weight * shift**2) + weight * batch.var(0)
        return Running(count, self.mean + weight * shift, variance)

    def scale(self, batch: jax.Array) -> jax.Array:
        return jnp.clip(batch * jax.lax.rsqrt(self.variance + 1e-8)[None], -10, 10)

    def standardize(self, batch: jax.Array) -> jax.Array:
        return self.scale(batch - self.mean[None])


def with_resets(reset: Any, step: Any) -> Batch:
    """One env with episode totals, which computes a reset in every step and takes it if it ended.

    `reset(key)` returns `(state, observation)`, and `step` is that of a `Batch`.
    """

    def start(key: jax.Array) -> tuple:
        state, observation = reset(key)
        return (state, (jnp.zeros(()), jnp.zeros((), int))), observation

    def advance(key: jax.Array, state: tuple, action: Any) -> tuple[tuple, Outcome]:
        (inner, (total, length)), keys = state, jax.random.split(key)
        inner, outcome = step(keys[0], inner, action)
        totals = total + outcome.reward, length + 1
        state, observation = jax.tree.map(
            lambda new, old: jnp.where(outcome.done, new, old),
            start(keys[1]),
            ((inner, totals), outcome.observation),
        )
        return state, outcome._replace(observation=observation, totals=totals)

    return Batch(lambda key: start(key)[0], advance)


def normalized(batch: Batch, observation: Any) -> Batch:
    """With running statistics for each leaf. `observation` has the shapes of a batch."""
    containers = jax.tree.structure(observation)

    def step(key: jax.Array, state: tuple, action: Any) -> tuple[tuple, Outcome]:
        inner, outcome = batch.step(key, state[0], action)
        leaves = jax.tree.leaves(outcome.observation)
        seen = list(map(Running.update, state[1], leaves))
        scaled = containers.unflatten(map(Running.standardize, seen, leaves))
        return (inner, seen), outcome._replace(observation=scaled)

    def reset(key: jax.Array) -> tuple:
        return batch.reset(key), list(map(Running.empty, jax.tree.leaves(observation)))

    return Batch(reset, step)


def with_scaled_rewards(batch: Batch, num_envs: int, gamma: float = 0.99) -> Batch:
    def step(key: jax.Array, state: tuple, action: Any) -> tuple[tuple, Outcome]:
        inner, spread, returns = state
        inner, outcome = batch.step(key, inner, action)
        returns = gamma * returns + outcome.reward
        spread = spread.update(returns)
        state = inner, spread, jnp.where(outcome.done, 0, returns)
        return state, outcome._replace(reward=spread.scale(outcome.reward))

    def reset(key: jax.Array) -> tuple:
        returns = jnp.zeros(num_envs)
        return batch.reset(key), Running.empty(returns), returns

    return Batch(reset, step)
