"""Putting values into a dtype or back inside bounds, without wrapping them round."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.spaces.bounds import dtype_bounds, is_float
from jaxwrap.spaces.leaves import Leaf


def snap(x: jax.Array, leaf: Leaf, inside: Any) -> jax.Array:
    """Undo rounding past a leaf's bounds, only in the elements that were `inside` before."""
    low, high = leaf.bounds
    with jax.numpy_rank_promotion("allow"):
        return jnp.where(inside & (x < low), low, jnp.where(inside & (x > high), high, x))


def saturate(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """`astype`, but an integer that a narrower integer type cannot hold stops at its end."""
    if x.dtype.kind in "iu" and dtype.kind in "iu" and not np.can_cast(x.dtype, dtype):
        (least, most), (low, high) = dtype_bounds(x.dtype), dtype_bounds(dtype)
        x = jnp.clip(x, np.array(max(least, low), x.dtype), np.array(min(most, high), x.dtype))
    return x.astype(dtype)


def round_to(leaf: Leaf, x: jax.Array) -> jax.Array:
    """Cast to a leaf's dtype. For integers, round, and send NaN outside the bounds."""
    if leaf.is_continuous or not is_float(x.dtype):
        return saturate(x, leaf.dtype)
    if leaf.dtype == bool:
        return x > 0.5
    least, most = (np.asarray(edge, leaf.dtype) for edge in dtype_bounds(leaf.dtype))
    low, high = leaf.bounds
    with jax.numpy_rank_promotion("allow"):
        inside = (x >= low.astype(x.dtype)) & (x <= high.astype(x.dtype))
        rounded = snap(jnp.round(x).astype(leaf.dtype), leaf, inside)
        return jnp.where(jnp.isnan(x), np.where(low > least, least, most), rounded)


def from_average(leaf: Leaf, average: jax.Array) -> jax.Array:
    """An average of values in a leaf, in its dtype and not rounded past its bounds."""
    if leaf.is_discrete and leaf.dtype.itemsize <= 2:
        return jnp.round(average).astype(leaf.dtype)
    if all(np.isinf(bound).all() for bound in leaf.bounds):
        return average.astype(leaf.dtype)
    low, high = (bound.astype(average.dtype) for bound in leaf.bounds)
    slack = 64 * jnp.finfo(average.dtype).eps
    nearly_inside = (average - low >= -slack * abs(low)) & (average - high <= slack * abs(high))
    return snap(round_to(leaf, average), leaf, nearly_inside)
