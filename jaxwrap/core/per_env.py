"""Params with a value for each env of a batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxwrap.core.env import Params


class PerEnv(struct.PyTreeNode):
    value: Any


def per_env(x: Params) -> PerEnv:
    """Mark params, or any part of them, as having a leading axis of `num_envs`.

    Args:
        x: The params, or a part of them.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.vectorize(3))
    >>> params = env.default_params.replace(g=jw.per_env([8.0, 10.0, 12.0]))
    >>> state, step = env.reset(key, params)
    """

    def is_numbers(node: Any) -> bool:
        if isinstance(node, list) and node is x and all(hasattr(row, "dtype") for row in node):
            return True
        is_sequence = type(node) in (list, tuple)
        return is_sequence and all(np.isscalar(number) for number in jax.tree.leaves(node))

    return PerEnv(jax.tree.map(jnp.asarray, x, is_leaf=is_numbers))


def is_per_env(node: Any) -> bool:
    return isinstance(node, PerEnv)


def split_params(params: Params) -> tuple[list, list, Callable[[list, list], Params]]:
    """The shared parts, those of each env, and the function that joins them for one env."""
    parts, containers = jax.tree.flatten(params, is_leaf=is_per_env)
    marked = list(map(is_per_env, parts))

    def join(shared: list, own: list) -> Params:
        sources = iter(shared), iter(own)
        return jax.tree.unflatten(containers, [next(sources[is_own]) for is_own in marked])

    own = [part.value for part in parts if is_per_env(part)]
    return [part for part in parts if not is_per_env(part)], own, join
