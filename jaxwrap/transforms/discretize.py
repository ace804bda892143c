"""Discrete actions for an env with continuous ones."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core.leafwise import fit_to, leafwise, selecting
from jaxwrap.core.recipe import register
from jaxwrap.core.transform import Transform
from jaxwrap.spaces import Discrete
from jaxwrap.spaces.bounds import float_for
from jaxwrap.spaces.fields import FLOATS, Field, Fields
from jaxwrap.spaces.ranges import snap
from jaxwrap.spaces.values import within
from jaxwrap.transforms.scale import finite_bounds


@register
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
        low, high = (bound.astype(dtype) for bound in finite_bounds(field, "clip_action"))
        counts = np.broadcast_to(fit_to(field, bins, "bins"), inner.shape)
        if not multidiscrete and np.log2(counts).sum() >= 31:
            raise ValueError(f"{inner} has too many combinations of bins; pass multidiscrete=True")
        each = Discrete(counts.astype(int))
        outer = each if multidiscrete else Discrete(int(counts.prod()))

        def to_env(action: jax.Array) -> jax.Array:
            index = action
            if not multidiscrete:
                strides = (counts.prod() / counts.cumprod()).reshape(inner.shape).astype(np.int32)
                index = action // strides % counts.astype(np.int32)
            share = (index.astype(dtype) + 0.5) / counts.astype(dtype)
            middle = snap((low * (1 - share) + high * share).astype(inner.dtype), inner, True)
            # An index that names no bin must not pass for a legal action.
            return jnp.where(within(outer, action), middle, jnp.nan)

        return outer, to_env

    return leafwise("action", selecting(fields, FLOATS), plan)
