"""Mapping values onto another range, or into another dtype."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxwrap.core import options
from jaxwrap.core.transform import Transform
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Box, Discrete, Space, dtype_bounds, rescale
from jaxwrap.spaces.bounds import constant, float_for, is_float, round_outward
from jaxwrap.spaces.fields import ANY, NUMBERS, Field, Fields
from jaxwrap.spaces.leaves import is_whole_range
from jaxwrap.spaces.ranges import round_to, snap
from jaxwrap.spaces.values import within
from jaxwrap.transforms.factors import as_factor, product_error
from jaxwrap.transforms.leafwise import fit_to, leafwise, selecting


@builtin
def rescale_observation(low: Any, high: Any, *, fields: Fields = None) -> Transform:
    """Map the observation's finite bounds onto `[low, high]`. Integers become float32.

    >>> jw.pipe(jw.make("PlanarArm"), jw.rescale_observation(0, 1)).spec.observation["camera"]
    Box(0, 1, (64, 64, 3), float32)
    """
    options.interval(low, high, finite=True)

    def plan(field: Field) -> tuple[Box, Callable]:
        inner = field.space
        dtype = inner.dtype if inner.is_continuous else np.float32
        outer = Box(fit_to(field, low, "low"), fit_to(field, high, "high"), inner.shape, dtype)
        start, end = finite_bounds(field, "clip_observation")
        # A constant goes to the middle of the range.
        radius = np.where(start < end, end / 2 - start / 2, 1)
        bottom, top = (bound.astype(np.float64) for bound in outer.bounds)
        work = float_for(dtype)
        gain = as_factor((top / 2 - bottom / 2) / radius, work)
        # Anchor at a zero end where there is one, which saves an addition; else at the middles.
        anchors = (start / 2 + end / 2, bottom / 2 + top / 2)
        if not bottom.any() and np.all((start < end) & (end - start < dtype_bounds(work)[1])):
            anchors = start, bottom
        centre, middle = (constant(anchor.astype(work)) for anchor in anchors)

        # Where nothing is rounded, nothing can be rounded past a bound.
        exact = not product_error(gain, work).any() and all(
            np.all((side - centre) * gain + middle == target)
            and np.all(work.type(side - centre) == side - centre)
            for side, target in ((start, bottom), (end, top))
        )

        def to_agent(x: jax.Array) -> jax.Array:
            centred = x.astype(work) - centre if centre.any() else x.astype(work)
            mapped = (centred * gain + middle if middle.any() else centred * gain).astype(dtype)
            if exact:
                return mapped
            return snap(mapped, outer, True if is_whole_range(inner) else within(inner, x))

        return outer, to_agent

    return leafwise("observation", selecting(fields, NUMBERS, blocks=True), plan)


@builtin
def rescale_action(low: Any = -1.0, high: Any = 1.0, *, fields: Fields = None) -> Transform:
    """Let the agent act in `[low, high]`: clip to it, then map it onto the env's bounds.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.rescale_action()).spec.action
    Box(-1, 1, (1,), float32)
    """
    options.interval(low, high, finite=True)

    def plan(field: Field) -> tuple[Box, Callable]:
        inner = field.space
        dtype = inner.dtype if inner.is_continuous else np.float32
        outer = Box(fit_to(field, low, "low"), fit_to(field, high, "high"), inner.shape, dtype)
        bottom, top = options.interval(*outer.bounds)
        start, end = target = finite_bounds(field, "clip_action")
        as_factor((end / 2 - start / 2) / (top / 2 - bottom / 2), float_for(dtype))
        return outer, lambda action: round_to(inner, rescale(action, (bottom, top), target))

    choose = selecting(fields, NUMBERS, blocks=True, optional=True)
    return leafwise("action", choose, plan, clips_actions=True)


@builtin
def cast_observation(dtype: DTypeLike, *, fields: Fields = None) -> Transform:
    """Change the dtype, as `astype` does. Bounds that the new dtype cannot hold are refused.

    >>> jw.pipe(jw.make("PlanarArm"), jw.cast_observation("float16")).spec.observation["camera"]
    Box(0, 255, (64, 64, 3), float16)
    """
    target = Box(dtype=dtype).dtype

    def plan(field: Field) -> tuple[Space, Callable]:
        inner, (low, high) = field.space, field.space.bounds
        if isinstance(inner, Discrete) and target.kind in "iu":
            outer: Any = inner.replace(dtype=target)
        elif target == np.bool_:
            outer = Box(shape=inner.shape, dtype=bool)
        elif is_float(target):
            low, high = round_outward(low.astype(np.float64), high.astype(np.float64), target)
            outer = Box(low, high, inner.shape, target)
        else:
            low, high = (np.trunc(low), np.trunc(high)) if inner.is_continuous else (low, high)
            outer = Box(low, high, inner.shape, target)
        return outer, lambda x: x.astype(target)

    return leafwise("observation", selecting(fields, NUMBERS if fields is None else ANY), plan)


def finite_bounds(field: Field, remedy: str) -> tuple[np.ndarray, np.ndarray]:
    low, high = (np.where(field.selected, b.astype(np.float64), 0) for b in field.space.bounds)
    if not np.all(np.isfinite(low) & np.isfinite(high)):
        raise ValueError(
            f"needs finite bounds, but {field.space} is unbounded; "
            f"put {remedy}(low, high) before it, or choose other fields"
        )
    return low, high
