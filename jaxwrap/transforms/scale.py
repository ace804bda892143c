"""Changing the units or the dtype of values."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxwrap.core import options
from jaxwrap.core.leafwise import Choose, fit_to, leafwise, selecting
from jaxwrap.core.recipe import register
from jaxwrap.core.transform import Transform
from jaxwrap.spaces import Box, Discrete, Space, dtype_bounds, rescale
from jaxwrap.spaces.bounds import constant, float_for, is_float, round_outward
from jaxwrap.spaces.fields import ANY, FLOATS, NUMBERS, Field, Fields, resolve
from jaxwrap.spaces.leaves import is_whole_range
from jaxwrap.spaces.ranges import round_to, snap
from jaxwrap.spaces.values import within


@register
def scale_observation(scales: Any, *, fields: Fields = None) -> Transform:
    """Divide by a number, or by `{field: number}`. Scales that overlap multiply.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.scale_observation({"[2]": 8}))
    >>> env.spec.observation
    Box(-1, 1, (3,), float32)
    """

    def plan(field: Field) -> tuple[Box, Callable]:
        return _affine(field, 0, field.option)

    return leafwise("observation", _scaled_fields(scales, fields), plan)


@register
def scale_action(scales: Any, *, fields: Fields = None) -> Transform:
    """Let the agent act in the env's units divided by a number, or by `{field: number}`.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.scale_action(4)).spec.action
    Box(-0.5, 0.5, (1,), float32)
    """

    def plan(field: Field) -> tuple[Box, Callable]:
        inner, dtype = field.space, float_for(field.space.dtype)
        scale = _representable(field.option, dtype)
        ends = [bound.astype(np.float64) / scale for bound in inner.bounds]
        low, high = np.minimum(*ends), np.maximum(*ends)
        # Rounded inward, every action of the agent's is one of the env's.
        slack = [np.nan_to_num(abs(end), posinf=0) * _slack(scale, dtype) for end in (low, high)]
        top, bottom = round_outward(high - slack[1], low + slack[0], inner.dtype)
        top, bottom = np.where(np.isinf(high), high, top), np.where(np.isinf(low), low, bottom)
        has_room = np.all((bottom <= top) & (bottom < np.inf) & (top > -np.inf))
        outer = (
            inner.replace(low=bottom, high=top) if has_room else inner.replace(low=low, high=high)
        )

        def to_env(action: jax.Array) -> jax.Array:
            scaled = (action.astype(dtype) * scale).astype(inner.dtype)
            return scaled if has_room else snap(scaled, inner, within(outer, action))

        return outer, to_env

    return leafwise("action", _scaled_fields(scales, fields), plan)


@register
def standardize_observation(mean: Any, std: Any, *, fields: Fields = None) -> Transform:
    """Subtract a fixed mean and divide by a fixed standard deviation.

    Each is a number, an array that broadcasts to every chosen field, or `{field: either}`.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.standardize_observation(2, [1, 1, 4])).spec.observation
    Box([-3, -3, -2.5], [-1, -1, 1.5], (3,), float32)
    """

    def choose(space: Space) -> list[Field]:
        means = _per_field(space, mean, fields, NUMBERS, "mean", np.add)
        stds = _per_field(space, std, fields, NUMBERS, "std", np.multiply)
        for field in stds.values():
            if not np.all(field.option > 0):
                raise ValueError(f"std must be positive, got {std}")
        return [
            field._replace(
                option=(means[i].option if i in means else 0, stds[i].option if i in stds else 1)
            )
            for i, field in sorted((means | stds).items())
            if (i in means and i in stds) or isinstance(mean if i in means else std, Mapping)
        ]

    return leafwise("observation", choose, lambda field: _affine(field, *field.option))


@register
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
        gain = _representable((top / 2 - bottom / 2) / radius, work)
        # Anchor at a zero end where there is one, which saves an addition; else at the middles.
        anchors = (start / 2 + end / 2, bottom / 2 + top / 2)
        if not bottom.any() and np.all((start < end) & (end - start < dtype_bounds(work)[1])):
            anchors = start, bottom
        centre, middle = (constant(anchor.astype(work)) for anchor in anchors)

        # Where nothing is rounded, nothing can be rounded past a bound.
        exact = not _slack(gain, work).any() and all(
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


@register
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
        _representable((end / 2 - start / 2) / (top / 2 - bottom / 2), float_for(dtype))
        return outer, lambda action: round_to(inner, rescale(action, (bottom, top), target))

    return leafwise("action", selecting(fields, NUMBERS, blocks=True, optional=True), plan)


@register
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
            ends = round_outward(low.astype(np.float64), high.astype(np.float64), target)
            outer = Box(*ends, inner.shape, target)
        else:
            ends = (np.trunc(low), np.trunc(high)) if inner.is_continuous else (low, high)
            outer = Box(*ends, inner.shape, target)
        return outer, lambda x: x.astype(target)

    return leafwise("observation", selecting(fields, NUMBERS if fields is None else ANY), plan)


def _affine(field: Field, shift: Any, scale: Any) -> tuple[Box, Callable]:
    """The plan for `(x - shift) / scale`."""
    inner = field.space
    dtype = inner.dtype if inner.is_continuous else np.dtype(np.float32)
    work = float_for(dtype)
    shift, scale = (
        constant(fit_to(field, shift, "mean").astype(work)),
        fit_to(field, scale, "scale"),
    )
    gain = _representable(1 / scale, work)

    def end(bound: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore"):
            centred = (bound.astype(work) - shift).astype(np.float64)
            value = centred * gain
        reach = abs(value) + abs(shift.astype(np.float64) * gain)
        slack = np.maximum(_slack(gain, work), 2 * jnp.finfo(work).eps * (shift != 0))
        return value, np.nan_to_num(reach, posinf=0) * slack

    (a, a_slack), (b, b_slack) = map(end, inner.bounds)
    low, high = np.minimum(a - a_slack, b - b_slack), np.maximum(a + a_slack, b + b_slack)

    def to_agent(x: jax.Array) -> jax.Array:
        x = x.astype(work)
        return ((x - shift if shift.any() else x) * gain).astype(dtype)

    return Box(*round_outward(low, high, dtype), inner.shape, dtype), to_agent


def _slack(factor: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The relative error of a product, which XLA may regroup with its neighbours."""
    return np.where(abs(np.frexp(factor)[0]) == 0.5, 0, 2 * float(jnp.finfo(dtype).eps))


def _scaled_fields(scales: Any, fields: Fields) -> Choose:
    for _, scale in _pairs(scales, fields):
        if not np.all(np.isfinite(np.asarray(scale, float)) & (np.asarray(scale) != 0)):
            raise ValueError(f"a scale must be finite and not zero, got {scale!r}")
    return lambda space: list(
        _per_field(space, scales, fields, FLOATS, "scale", np.multiply).values()
    )


def _pairs(option: Any, fields: Fields) -> list[tuple[Fields, Any]]:
    """An option that is a value, `{field: value}` or a list of such pairs, as pairs."""
    pairs = list(option.items()) if isinstance(option, Mapping) else option
    is_list = isinstance(pairs, list | tuple) and all(
        isinstance(pair, list | tuple)
        and len(pair) == 2
        and isinstance(pair[0], str | tuple | list | slice | type(None))
        and not _is_numbers(pair[0])
        for pair in pairs
    )
    if not (is_list or isinstance(option, Mapping)):
        return [(fields, option)]
    if fields is not None or not pairs:
        raise ValueError("give {field: number} with at least one entry, or one number and fields=")
    return list(pairs)


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(x, int | float) for x in jax.tree.leaves(value)
    )


def _per_field(
    space: Space, option: Any, fields: Fields, kind: Any, name: str, combine: np.ufunc
) -> dict[int, Field]:
    """Each field that an option names, with that option's value for every element."""
    chosen: dict[int, Field] = {}
    for selector, value in _pairs(option, fields):
        for field in resolve(space, selector, kind, blocks=True):
            values = fit_to(field, value, f"the {name} of {field.path or 'the array'}")
            if not np.isfinite(values).all():
                raise ValueError(f"{name} must be finite, got {value!r}")
            if field.mask is not None:
                values = np.where(field.mask, values, combine.identity)
            if field.position in chosen:
                values = combine(values, chosen[field.position].option)
            chosen[field.position] = field._replace(mask=None, option=values)
    return chosen


def finite_bounds(field: Field, remedy: str) -> tuple[np.ndarray, np.ndarray]:
    selected = True if field.mask is None else field.mask
    low, high = (np.where(selected, b.astype(np.float64), 0) for b in field.space.bounds)
    if not np.all(np.isfinite(low) & np.isfinite(high)):
        raise ValueError(
            f"needs finite bounds, but {field.space} is unbounded; "
            f"put {remedy}(low, high) before it, or choose other fields"
        )
    return low, high


def _representable(factor: np.ndarray, dtype: np.dtype) -> np.ndarray:
    size = abs(factor[factor != 0])
    if np.any(size > dtype_bounds(dtype)[1]) or np.any(size < jnp.finfo(dtype).tiny):
        raise ValueError(
            f"the two ranges are too far apart for {dtype}; use milder bounds or scales"
        )
    return constant(factor.astype(dtype))
