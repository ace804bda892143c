"""Random values from a space."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.spaces.bounds import dtype_bounds, float_for
from jaxwrap.spaces.leaves import Discrete, Leaf, Shape, Space, as_shape
from jaxwrap.spaces.values import label, pair_up
from jaxwrap.tree import PyTree

# Up to this many values, a remainder of 32 random bits is uniform to one part in a million.
_SMALL_RANGE = 4096


def typed_key(key: Any) -> chex.PRNGKey:
    """One typed key, from `jax.random.key` or `jax.random.PRNGKey`."""
    if isinstance(key, list):
        key = jnp.asarray(key, jnp.uint32)
    if getattr(key, "dtype", None) == np.uint32 and key.ndim:
        key = jax.random.wrap_key_data(key)
    if not is_key(key):
        raise ValueError("the first argument must be a PRNG key, such as jax.random.key(0)")
    if key.ndim:
        raise ValueError(f"expected one PRNG key, got a batch of shape {key.shape}; pass one key")
    return key


def is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def sample(space: Space, key: chex.PRNGKey, shape: Shape = (), *, mask: PyTree = None) -> PyTree:
    """Draw from a space: uniform where it is bounded, finite where it is open.

    Args:
        space: Any pytree of `Box` and `Discrete`.
        key: A PRNG key.
        shape: Leading dimensions, for many values at once.
        mask: In the space's structure. For a `Discrete` it holds bools whose last axis says which
            categories may be drawn; other leaves take `None`.

    >>> jw.spaces.sample(jw.Discrete(3), key, (4,), mask=[False, True, False]).tolist()
    [1, 1, 1, 1]
    """
    key, shape = typed_key(key), as_shape(shape)
    leaves, structure = jax.tree.flatten(space)
    if not leaves:
        return space
    masks = [("", leaf, None) for leaf in leaves] if mask is None else pair_up(space, mask)
    # One hash for the whole space compiles and runs far faster than one for each leaf.
    word = np.uint64 if any(leaf.dtype.itemsize == 8 for leaf in leaves) else np.uint32
    sizes = [leaf.size for leaf in leaves]
    parts = jax.lax.split(jax.random.bits(key, (*shape, sum(sizes)), word), sizes, len(shape))

    values = []
    for index, (part, (path, leaf, allowed)) in enumerate(zip(parts, masks)):
        bits = part.reshape(shape + leaf.shape)
        with jax.numpy_rank_promotion("allow"):
            if allowed is not None:
                values.append(_categories(path, leaf, bits, jnp.asarray(allowed, bool)))
            elif leaf.is_continuous:
                values.append(_floats(leaf, bits))
            else:
                values.append(_integers(leaf, bits, key, index))
    return jax.tree.unflatten(structure, values)


def _floats(leaf: Leaf, bits: jax.Array) -> jax.Array:
    dtype = float_for(leaf.dtype)
    digits = jnp.finfo(dtype).nmant
    unit = ((bits >> (8 * bits.itemsize - digits)).astype(dtype) + 0.5) * 2.0**-digits
    has_low, has_high = map(np.isfinite, leaf.bounds)
    low, high = (np.where(np.isfinite(b), b, 0).astype(dtype) for b in leaf.bounds)
    value = low * (1 - unit) + high * unit
    if not leaf.is_bounded:
        # The tail grows with its bound, or rounding would swallow it.
        tail = -jnp.log(unit) * np.maximum(1, (abs(low) + abs(high)) / 16)
        one_sided = jnp.where(has_low, low + tail, high - tail)
        unbounded = jnp.where(has_low | has_high, one_sided, jax.scipy.special.ndtri(unit))
        value = jnp.where(has_low & has_high, value, unbounded)
    limits = (np.clip(b.astype(dtype), *dtype_bounds(leaf.dtype)) for b in leaf.bounds)
    return jnp.clip(value, *limits).astype(leaf.dtype)


def _integers(leaf: Leaf, bits: jax.Array, key: chex.PRNGKey, index: int) -> jax.Array:
    low, high = (bound.astype(bits.dtype) for bound in leaf.bounds)
    span = np.asarray(np.subtract(high, low))
    if np.all(span < _SMALL_RANGE):
        return (low + bits % (span + 1)).astype(leaf.dtype)

    cover = span.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        cover |= cover >> shift

    def redraw(carry: tuple) -> tuple:
        key, offset = carry
        key, draw = jax.random.split(key)
        fresh = jax.random.bits(draw, bits.shape, bits.dtype) & cover
        return key, jnp.where(offset > span, fresh, offset)

    start = jax.random.fold_in(key, 2**31 + index), bits & cover
    _, offset = jax.lax.while_loop(lambda carry: jnp.any(carry[1] > span), redraw, start)
    return (low + offset).astype(leaf.dtype)


def _categories(path: str, leaf: Leaf, bits: jax.Array, allowed: jax.Array) -> jax.Array:
    if not isinstance(leaf, Discrete) or allowed.shape[-1:] != (np.max(leaf.n),):
        raise ValueError(
            f"{label(path)}: a mask of shape {allowed.shape} does not suit {leaf}; "
            "give a Discrete one flag per category on the last axis, and other leaves None"
        )
    allowed &= np.arange(allowed.shape[-1]) < np.asarray(leaf.n)[..., None]
    seen = jnp.cumsum(jnp.broadcast_to(allowed, (*bits.shape, allowed.shape[-1])), axis=-1)
    rank = bits % jnp.maximum(seen[..., -1], 1).astype(bits.dtype)
    return jnp.argmax(seen > rank[..., None], axis=-1).astype(leaf.dtype) + leaf.bounds[0]
