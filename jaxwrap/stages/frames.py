"""Playing several frames of an env as one step."""

from collections.abc import Callable, Collection
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.lanes import replace_where
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.spaces.bounds import sum_dtype
from jaxwrap.transforms.leafwise import with_leaves

FRAMES = "num_env_frames"
INNER_DONE = "inner_done"
MOST_FRAMES = 100_000
"""In one step or one warm-up."""


def play(
    env: Env,
    keys: chex.PRNGKey,
    state: State,
    action_at: Callable[[jax.Array], Action],
    params: Params,
    stop: Callable[[jax.Array, TimeStep], Any] = lambda index, step: False,
    pooled: Collection[int] = (),
) -> tuple[State, TimeStep, jax.Array]:
    """Play one frame for each key, up to an end or a `stop`. Also returns the frame count.

    Rewards are summed, and the observation's `pooled` leaves are a maximum over two frames.

    The loop only looks ahead, and holds still before the last frame. That frame is played
    after it. So no observation is in the loop's carry, and XLA drops their rendering.
    """

    def frame(state: State, index: jax.Array) -> tuple[State, TimeStep]:
        return env.step(keys[index], state, action_at(index), params)

    def plus(totals: tuple, step: TimeStep) -> tuple:
        return jax.tree.map(lambda a, b: a + b, totals, (step.reward, step.info.get(FRAMES, 1)))

    def look_ahead(held: tuple, _: None) -> tuple[tuple, None]:
        _, state, index, totals = held
        following, step = frame(state, index)
        is_last = step.done | stop(index, step)
        moved = state, following, index + 1, plus(totals, step)
        return jax.tree.map(lambda a, b: jnp.where(is_last, a, b), held, moved), None

    reward = jax.tree.map(lambda x: jnp.zeros(x.shape, sum_dtype(x.dtype)), env.spec.reward)
    start = state, state, jnp.int32(0), (reward, jnp.int32(0))
    (previous, state, index, totals), _ = jax.lax.scan(look_ahead, start, length=len(keys) - 1)
    state, step = frame(state, index)
    if pooled:
        _, before = frame(previous, jnp.maximum(index - 1, 0))
        pairs = list(zip(jax.tree.leaves(before.observation), jax.tree.leaves(step.observation)))
        maxima = ((position, jnp.maximum(*pairs[position])) for position in pooled)
        step = step.replace(observation=with_leaves(step.observation, maxima))
    reward, count = plus(totals, step)
    return state, step.replace(reward=reward), count.astype(jnp.int32)


def warm_up(
    env: Env,
    keys: chex.PRNGKey,
    start: tuple[State, TimeStep],
    action_at: Callable[[jax.Array], Action],
    params: Params,
    stop: Callable[[jax.Array, TimeStep], Any] = lambda index, step: False,
) -> tuple[State, TimeStep]:
    """Play frames that precede an episode. If they end it, start again with the last key."""
    state, first = start
    state, step, _ = play(env, keys[:-1], state, action_at, params, stop)
    info = step.info | ({FRAMES: first.info[FRAMES]} if FRAMES in first.info else {})
    played = state, first.replace(observation=step.observation, info=info)
    return replace_where(step.done, lambda: env.restart(keys[-1], state, params), played)
