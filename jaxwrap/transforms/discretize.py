"""Discrete actions for an env with continuous ones."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core.transform import Transform
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Discrete
from jaxwrap.spaces.bounds import constant, float_for
from jaxwrap.spaces.fields import FLOATS, Field, Fields
from jaxwrap.spaces.ranges import snap
from jaxwrap.transforms.leafwise import fit_to, leafwise, selecting
from jaxwrap.transforms.rescale import finite_bounds


@builtin
def discretize_action(
    bins: Any, multidiscrete: bool = False, *, fields: Fields = None
) -> Transform:
    """Cut each element's range into `bins` equal parts, and play the middle of the chosen one.

    A field becomes one `Discrete` over all combinations, or with `multidiscrete` one for each
    element.

    >>> jw.pipe(jw.make("PlanarArm"), jw.discretize_action(3)).spec.action["torque"]
    Discrete(9)
    """
    if np.asarray(bins).dtype.kind not in "iu" or np.any(np.asarray(bins) < 1):
        raise ValueError(f"bins must be whole numbers of at least 1, got {bins!r}")

    def plan(field: Field) -> tuple[Discrete, Callable]:
        inner, dtype = field.space, float_for(field.space.dtype)
        low, high = finite_bounds(field, "clip_action")
        counts = np.broadcast_to(fit_to(field, bins, "bins"), inner.shape)
        if not multidiscrete and np.log2(counts).sum() >= 31:
            raise ValueError(f"{inner} has too many combinations of bins; pass multidiscrete=True")
        each = Discrete(counts.astype(int))
        outer = each if multidiscrete else Discrete(int(counts.prod()))

        width = np.where(counts > 1, high / counts - low / counts, 0)
        centre, halfway = low / 2 + high / 2, (counts - 1) / 2
        # The outer bins' middles are half a bin inside the bounds, unless rounding is coarser.
        crowded = np.any((width < 8 * jnp.finfo(dtype).eps * abs(centre)) & (low < high))
        width, centre, halfway = (constant(np.asarray(x, dtype)) for x in (width, centre, halfway))

        def to_env(action: jax.Array) -> jax.Array:
            index = action
            if not multidiscrete:
                strides = (counts.prod() / counts.cumprod()).reshape(inner.shape).astype(np.int32)
                index = action // strides % counts.astype(np.int32)
            middle = ((index.astype(dtype) - halfway) * width + centre).astype(inner.dtype)
            # An index that names no bin must not pass for a legal action.
            legal = action.astype(np.uint32) <= outer.bounds[1].astype(np.uint32)
            return jnp.where(legal, snap(middle, inner, True) if crowded else middle, jnp.nan)

        return outer, to_env

    return leafwise("action", selecting(fields, FLOATS), plan)
