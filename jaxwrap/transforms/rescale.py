"""Mapping values onto another range, or into another dtype."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxwrap.core import options
from jaxwrap.core.transform import Transform
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Box, Discrete, Space, dtype_bounds, rescale
from jaxwrap.spaces.affine import Affine, Range
from jaxwrap.spaces.bounds import is_float, round_outward
from jaxwrap.spaces.fields import ANY, NUMBERS, Field, Fields
from jaxwrap.spaces.leaves import is_whole_range
from jaxwrap.spaces.rounding import round_to, snap
from jaxwrap.spaces.values import within
from jaxwrap.transforms.leafwise import leafwise, selecting, with_fixed_bounds, with_range
from jaxwrap.transforms.per_field import PerField, interval


@builtin
def rescale_observation(low: PerField, high: PerField, *, fields: Fields = None) -> Transform:
    """Map the observation's finite bounds onto `[low, high]`. Integers become float32.

    Args:
        low, high: The agent's range: a number, an array, or a tree with an entry for each field.
        fields: What to map; by default every `Box` of numbers.

    >>> jw.pipe(jw.make("PlanarArm"), jw.rescale_observation(0, 1)).spec.observation["camera"]
    Box(0, 1, (64, 64, 3), float32)
    """

    def plan(field: Field) -> tuple[Box | None, Callable]:
        start, end = source = finite_bounds(field, "clip_observation")
        if options.is_tuned([low, high]):
            return None, functools.partial(_onto_own, field, source)
        inner, outer = field.space, _ranged(field)
        target = outer.bounds[0].astype(np.float64), outer.bounds[1].astype(np.float64)
        affine = Affine.between(outer.dtype, source, target)
        largest = dtype_bounds(affine.gain.dtype)[1]
        if not target[0].any() and np.all((start < end) & (end - start < largest)):
            affine = Affine.of(outer.dtype, start, affine.gain)  # which saves an addition
        exact = affine.is_exact(source, target)

        def to_agent(x: jax.Array) -> jax.Array:
            mapped = affine.forward(x).astype(outer.dtype)
            if exact:
                return mapped
            return snap(mapped, outer, True if is_whole_range(inner) else within(inner, x))

        return outer, to_agent

    choose = with_range(selecting(fields, NUMBERS, blocks=True), low, high, finite=True)
    return leafwise("observation", with_fixed_bounds(choose), plan)


@builtin
def rescale_action(
    low: PerField = -1.0, high: PerField = 1.0, *, fields: Fields = None
) -> Transform:
    """Let the agent act in `[low, high]`: clip to it, then map it onto the env's bounds.

    Args:
        low, high: The agent's range: a number, an array, or a tree with an entry for each field.
        fields: What to map; by default every `Box` of numbers.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.rescale_action()).spec.action
    Box(-1, 1, (1,), float32)
    """

    def plan(field: Field) -> tuple[Box | None, Callable]:
        inner, target = field.space, finite_bounds(field, "clip_action")
        if options.is_tuned([low, high]):
            return None, lambda x: round_to(inner, rescale(x, field.option, target))
        outer = _ranged(field)
        source = interval(*outer.bounds)
        Affine.between(outer.dtype, source, target)  # refuses ranges that are too far apart
        return outer, lambda action: round_to(inner, rescale(action, source, target))

    def undo(field: Field, x: jax.Array) -> jax.Array:
        return _onto_own(field, finite_bounds(field, "clip_action"), x)

    choose = with_range(selecting(fields, NUMBERS, blocks=True, optional=True), low, high, True)
    return leafwise("action", with_fixed_bounds(choose), plan, undo, clips_actions=True)


@builtin
def cast_observation(dtype: DTypeLike, *, fields: Fields = None) -> Transform:
    """Change the dtype, as `astype` does. Bounds that the new dtype cannot hold are refused.

    Args:
        dtype: The new dtype.
        fields: What to cast; by default every `Box` of numbers.

    >>> jw.pipe(jw.make("PlanarArm"), jw.cast_observation("float16")).spec.observation["camera"]
    Box(0, 255, (64, 64, 3), float16)
    """
    Box(dtype=dtype)  # refuses what is no dtype of a space

    def plan(field: Field) -> tuple[Space, Callable]:
        target = Box(dtype=dtype).dtype
        # Python's `float` and `int` ask for JAX's default width.
        if target != np.dtype(dtype) and dtype is not float and dtype is not int:
            raise ValueError(
                f"JAX has no {np.dtype(dtype)} while x64 is off; cast to {target}, or first call "
                "jax.config.update('jax_enable_x64', True)"
            )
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


def _ranged(field: Field) -> Box:
    """The field's shape in floats, between the bounds that are its option."""
    low, high = field.option
    return Box(low, high, field.space.shape, _float_dtype(field))


def _float_dtype(field: Field) -> np.dtype:
    return field.space.dtype if field.space.is_continuous else np.dtype(np.float32)


def _onto_own(field: Field, source: Range, x: jax.Array) -> jax.Array:
    """From `source` onto the range that is the field's option, which may be traced."""
    dtype, target = _float_dtype(field), field.option
    mapped = Affine.between(dtype, source, target).forward(x).astype(dtype)
    snapped = jnp.clip(mapped, *(end.astype(dtype) for end in target))
    return jnp.where(within(field.space, x), snapped, mapped)


def finite_bounds(field: Field, remedy: str) -> tuple[np.ndarray, np.ndarray]:
    low, high = (np.where(field.selected, b.astype(np.float64), 0) for b in field.space.bounds)
    if not np.all(np.isfinite(low) & np.isfinite(high)):
        raise ValueError(
            f"needs finite bounds, but {field.space} is unbounded; "
            f"put {remedy}(low, high) before it, or choose other fields"
        )
    return low, high
