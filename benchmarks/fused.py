"""Ten stateless transforms on a space of 50 leaves, beside the same arithmetic written out."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

import jaxwrap as jw
from benchmarks.harness import Row
from benchmarks.replay import Replay

_LEAVES = {f"part{i}": {f"x{j}": jw.Box(-8, 8, (4,)) for j in range(10)} for i in range(5)}


def _ten() -> jw.Transform:
    return jw.chain(
        jw.scale_observation(2),
        jw.clip_observation(-3, 3),
        jw.rescale_observation(-1, 1),
        jw.scale_observation({"part0": 0.5}),
        jw.standardize_observation(0.25, 2),
        jw.map_observation(jnp.tanh, fields="part1/*"),
        jw.clip_observation(low=-0.5),
        jw.clip_reward(-1, 1),
        jw.rescale_action(-1, 1),
        jw.flatten_observation(),
    )


def _by_hand(key: jax.Array, memory: None, step: jw.TimeStep, action: jax.Array) -> tuple:
    def one(part: str, x: jax.Array) -> jax.Array:
        x = jnp.clip(x / 2, -3, 3) / 3
        x = ((x / 0.5 if part == "part0" else x) - 0.25) / 2
        return jnp.maximum(jnp.tanh(x) if part == "part1" else x, -0.5)

    return None, _joined(one, step, action)


def _simplified(key: jax.Array, memory: None, step: jw.TimeStep, action: jax.Array) -> tuple:
    def one(part: str, x: jax.Array) -> jax.Array:
        x = jnp.clip(x, -6, 6) * (1 / 6 if part == "part0" else 1 / 12) - 0.125
        return jnp.maximum(jnp.tanh(x) if part == "part1" else x, -0.5)

    return None, _joined(one, step, action)


def _joined(one: Callable, step: jw.TimeStep, action: jax.Array) -> tuple:
    leaves = [one(part, x) for part, xs in step.observation.items() for x in xs.values()]
    return jnp.concatenate(leaves), jnp.clip(step.reward, -1, 1), 2 * action.clip(-1, 1)


def _read(step: jw.TimeStep, action: Any) -> tuple:
    return step.observation, step.reward, action


def rows() -> Iterator[Row]:
    replay = Replay(jw.Spec(_LEAVES, jw.Box(-2, 2, (4,))), 1024)
    yield replay.row("Ten stateless transforms on 50 leaves", _ten, _by_hand, _read)
    yield replay.row(
        "The same, beside that arithmetic simplified by algebra", _ten, _simplified, _read
    )
