"""Moving values from one range to another."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.spaces.bounds import dtype_bounds, float_for, is_float
from jaxwrap.spaces.leaves import Leaf


def rescale(x: Any, source: Any, target: Any) -> jax.Array:
    """Clip `x` to `source` and map it linearly onto `target`. NaN stays NaN.

    A range is a `(low, high)` tuple, or an `[n, 2]` array with one row for each element.

    >>> jw.spaces.rescale([0.0, 3.0], (-1, 1), [[0, 10], [0, 4]]).tolist()
    [5.0, 4.0]
    """
    x = jnp.asarray(x)
    dtype = float_for(x.dtype)
    (low, high), (start, end) = _pair(source), _pair(target)
    if isinstance(high - low, np.ndarray | np.generic) and np.any(low >= high):
        raise ValueError(f"the source range needs low < high, got {low} and {high}")
    gain = (end / 2 - start / 2) / (high / 2 - low / 2)
    terms = low, high, low / 2 + high / 2, gain, start / 2 + end / 2, start, end
    low, high, centre, gain, middle, start, end = (term.astype(dtype) for term in terms)
    with jax.numpy_rank_promotion("allow"):
        mapped = (jnp.clip(x.astype(dtype), low, high) - centre) * gain + middle
        # Rounding can overshoot an end.
        return jnp.clip(mapped, jnp.minimum(start, end), jnp.maximum(start, end))


def _pair(limits: Any) -> tuple[Any, Any]:
    traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(limits))
    xp: Any = jnp if traced else np
    if not (isinstance(limits, tuple) and len(limits) == 2):
        table = xp.asarray(limits)
        limits = xp.moveaxis(table, -1, 0) if table.shape[-1:] == (2,) else table
    if not np.iterable(limits) or len(list(limits)) != 2:
        raise ValueError("a range is a (low, high) pair or an [n, 2] array")
    low, high = (xp.asarray(side, float) for side in limits)
    if not traced and not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise ValueError(f"a range must be finite, got {low} and {high}")
    return low, high


def snap(x: jax.Array, leaf: Leaf, inside: Any) -> jax.Array:
    """Undo rounding past a leaf's bounds, only in the elements that were `inside` before."""
    low, high = leaf.bounds
    with jax.numpy_rank_promotion("allow"):
        return jnp.where(inside & (x < low), low, jnp.where(inside & (x > high), high, x))


def round_to(leaf: Leaf, x: jax.Array) -> jax.Array:
    """Cast to a leaf's dtype. For integers, round, and send NaN outside the bounds."""
    if leaf.is_continuous or not is_float(x.dtype):
        return x.astype(leaf.dtype)
    if leaf.dtype == bool:
        return x > 0.5
    least, most = (np.asarray(edge, leaf.dtype) for edge in dtype_bounds(leaf.dtype))
    low, high = leaf.bounds
    with jax.numpy_rank_promotion("allow"):
        inside = (x >= low.astype(x.dtype)) & (x <= high.astype(x.dtype))
        rounded = snap(jnp.round(x).astype(leaf.dtype), leaf, inside)
        return jnp.where(jnp.isnan(x), np.where(low > least, least, most), rounded)
