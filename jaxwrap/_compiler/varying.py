"""Loops inside a caller's `shard_map`, where a type says over which axes a value varies."""

from typing import Any, TypeVar

import jax

Tree = TypeVar("Tree")


def vary_together(carry: Tree, others: Any) -> Tree:
    """A loop's carry must already vary over every axis that its result does."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return carry
    axes = frozenset().union(*map(_varying, jax.tree.leaves((carry, others))))

    def varied(x: jax.Array) -> jax.Array:
        missing = tuple(axes - _varying(x))
        return jax.lax.pcast(x, missing, to="varying") if missing else x

    return jax.tree.map(varied, carry)


def _varying(x: Any) -> frozenset:
    return jax.typeof(x).manual_axis_type.varying if isinstance(x, jax.Array) else frozenset()
