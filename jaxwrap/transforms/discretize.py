"""Discrete actions for an env with continuous ones."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxwrap.core.transform import Transform
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Discrete
from jaxwrap.spaces.affine import Affine
from jaxwrap.spaces.bounds import float_for
from jaxwrap.spaces.fields import FLOATS, Field, Fields
from jaxwrap.spaces.limits import MOST_BINS, require_at_most
from jaxwrap.spaces.rounding import snap
from jaxwrap.transforms.leafwise import leafwise, selecting, with_fixed_bounds
from jaxwrap.transforms.per_field import fit_to
from jaxwrap.transforms.rescale import finite_bounds


@builtin
def discretize_action(
    bins: ArrayLike, multidiscrete: bool = False, *, fields: Fields = None
) -> Transform:
    """Cut each element's range into `bins` equal parts, and play the middle of the chosen one.

    A field becomes one `Discrete` over all combinations, or with `multidiscrete` one for each
    element.

    Args:
        bins: One count, or one for each element.
        multidiscrete: Whether each element is chosen by itself.
        fields: What to cut; by default every float.

    >>> jw.pipe(jw.make("PlanarArm"), jw.discretize_action(3)).spec.action["torque"]
    Discrete(9)
    """
    if np.asarray(bins).dtype.kind not in "iu" or np.any(np.asarray(bins) < 1):
        raise ValueError(f"bins must be whole numbers of at least 1, got {bins!r}")
    require_at_most(MOST_BINS, int(np.asarray(bins).max(initial=1)), "bins", "use fewer")

    def plan(field: Field) -> tuple[Discrete, Callable]:
        inner, dtype = field.space, float_for(field.space.dtype)
        low, high = finite_bounds(field, "clip_action")
        counts = _counts(field, bins)
        if not multidiscrete and np.log2(counts).sum() >= 31:
            raise ValueError(f"{inner} has too many combinations of bins; pass multidiscrete=True")
        each = Discrete(counts.astype(int))
        outer = each if multidiscrete else Discrete(int(counts.prod()))

        width = np.where(counts > 1, high / counts - low / counts, 0)
        centre, halfway = low / 2 + high / 2, (counts - 1) / 2
        # The outer bins' middles are half a bin inside the bounds, unless rounding is coarser.
        crowded = np.any((width < 8 * jnp.finfo(dtype).eps * abs(centre)) & (low < high))
        to_middle = Affine.of(dtype, halfway, width, centre)

        def to_env(action: jax.Array) -> jax.Array:
            index = action
            if not multidiscrete:
                index = action // _strides(counts) % counts.astype(np.int32)
            middle = to_middle.forward(index).astype(inner.dtype)
            # An index that names no bin must not pass for a legal action.
            legal = action.astype(np.uint32) <= outer.bounds[1].astype(np.uint32)
            return jnp.where(legal, snap(middle, inner, True) if crowded else middle, jnp.nan)

        return outer, to_env

    def undo(field: Field, x: jax.Array) -> jax.Array:
        """The nearest bin. NaN has none, and becomes an index that is not legal."""
        counts, ends = _counts(field, bins), finite_bounds(field, "clip_action")
        place = Affine.between(field.space.dtype, ends, (0 * counts, counts)).forward(x)
        index = jnp.clip(jnp.floor(place).astype(np.int32), 0, counts.astype(np.int32) - 1)
        if multidiscrete:
            return jnp.where(jnp.isnan(x), -1, index)
        return jnp.where(jnp.isnan(x).any(), -1, (index * _strides(counts)).sum(dtype=np.int32))

    return leafwise("action", with_fixed_bounds(selecting(fields, FLOATS)), plan, undo)


def _counts(field: Field, bins: ArrayLike) -> np.ndarray:
    return np.broadcast_to(fit_to(field, bins, "bins"), field.space.shape)


def _strides(counts: np.ndarray) -> np.ndarray:
    return (counts.prod() / counts.cumprod()).reshape(counts.shape).astype(np.int32)
