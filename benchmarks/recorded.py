"""`apply` over a data set, and `random_shift` on a batch, beside what a user would write."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxwrap as jw
from benchmarks.harness import FASTEST, OURS, Contender, Goal, Row, close, drawn, stateless
from benchmarks.replay import similar

_STEPS, _BATCH, _PAD = 10**6, 256, 4
_SPEC = jw.Spec(jw.Box(-2, 2, (8,)), jw.Box(-4, 4, (8,)))


def _recorded() -> jw.Trajectory:
    done = jax.device_put(np.random.default_rng(0).random(_STEPS) < 0.01)
    return jw.Trajectory(*drawn((_SPEC.observation, _SPEC.action), _STEPS), done=done)


def _scaled(data: jw.Trajectory) -> tuple:
    return (data.observation - 1) / 3, data.action / 4


def _stacked(data: jw.Trajectory) -> tuple:
    steps = jnp.arange(_STEPS)
    starts = jax.lax.cummax(jnp.where(jnp.roll(data.done, 1), steps, 0))
    index = jnp.maximum(steps[:, None] + jnp.arange(-3, 1)[None], starts[:, None])
    return (data.observation[index],)


def _chunked(data: jw.Trajectory) -> tuple:
    steps = jnp.arange(_STEPS)
    ends = jax.lax.cummin(jnp.where(data.done, steps, _STEPS - 1), reverse=True)
    wanted = steps[:, None] + jnp.arange(4)[None]
    chunks = data.action[jnp.minimum(wanted, ends[:, None])]
    return (chunks - data.observation[:, None] - 1) / 3, wanted <= ends[:, None]


def _applied(work: str, stages: list, read: Callable, plain: Callable) -> Row:
    """Both are called from Python, as one prepares a data set."""

    def contender(fn: Callable) -> Contender:
        return Contender(partial(fn, _recorded()), _STEPS)

    def ours(data: jw.Trajectory) -> tuple:
        return read(jw.apply(stages, _SPEC, data, actions="env"))

    contenders = {
        OURS: lambda: contender(ours),
        "plain jax.numpy": lambda: contender(jax.jit(plain)),
    }
    return Row(f"apply, {work}", contenders, [Goal(FASTEST, 0.95)], agree=close)


def _padded_crop(rows: int, key: jax.Array, stack: jax.Array) -> jax.Array:
    spatial, corner = (rows, rows + 1), jax.random.randint(key, (2,), 0, 2 * _PAD + 1)
    wide = jnp.pad(stack, [(_PAD * (axis in spatial),) * 2 for axis in range(stack.ndim)], "edge")
    start = [dict(zip(spatial, corner)).get(axis, 0) for axis in range(stack.ndim)]
    return jax.lax.dynamic_slice(wide, start, stack.shape)


def _indexed(rows: int, key: jax.Array, stack: jax.Array) -> jax.Array:
    moves = jax.random.randint(key, (2, 1), -_PAD, _PAD + 1)
    y, x = jnp.clip(jnp.arange(stack.shape[rows])[None] + moves, 0, stack.shape[rows] - 1)
    return stack[*[slice(None)] * rows, y[:, None], x[None]]


def _shifted(shape: tuple[int, ...], rows: int) -> Row:
    """All are inside a jitted update."""
    spec = jw.Spec(jw.Box(shape=shape, dtype=np.uint8), jw.Discrete(2))

    def contender(fn: Callable) -> Contender:
        return stateless(fn, jax.random.key(0), drawn(spec.observation, _BATCH), work=_BATCH)

    def by_hand(fn: Callable, key: jax.Array, stacks: Any) -> jax.Array:
        return jax.vmap(partial(fn, rows))(jax.random.split(key, _BATCH), stacks)

    ways = {
        OURS: lambda key, stacks: jw.apply(jw.random_shift(_PAD), spec, stacks, key=key),
        "pad and crop": partial(by_hand, _padded_crop),
        "clipped indices": partial(by_hand, _indexed),
    }
    contenders = {name: partial(contender, fn) for name, fn in ways.items()}
    return Row(f"random_shift, {shape}", contenders, [Goal(FASTEST, 0.95)], "stacks", similar)


def rows() -> Iterator[Row]:
    stages = [jw.standardize_observation(1, 3), jw.rescale_action()]
    yield _applied("scales", stages, lambda x: (x.observation, x.action), _scaled)
    yield _applied("frame_stack", [jw.frame_stack(4)], lambda x: (x.observation,), _stacked)
    stages = [jw.chunk_action(4), jw.relative_action(""), jw.standardize_action(1, 3)]
    yield _applied("relative chunks", stages, lambda x: (x.action, x.info), _chunked)
    yield _shifted((84, 84, 9), 0)
    yield _shifted((3, 84, 84, 3), 1)
    yield _shifted((4, 84, 84), 1)
