"""Changing the units of values, by fixed numbers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxwrap.core import options
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.tunable import Tunable
from jaxwrap.pipeline.registry import builtin_with
from jaxwrap.spaces import Box, Leaf
from jaxwrap.spaces.affine import Affine
from jaxwrap.spaces.bounds import float_for
from jaxwrap.spaces.fields import ANY, FLOATS, NUMBERS, Field, Fields, Kind
from jaxwrap.spaces.images import may_be_image
from jaxwrap.spaces.rounding import snap
from jaxwrap.spaces.values import label, within
from jaxwrap.transforms.leafwise import Choose, leafwise
from jaxwrap.transforms.per_field import (
    PerField,
    fixed_numbers,
    names_fields,
    per_field,
    selections,
)


def _clear_of_zero(scale: Tunable) -> Tunable:
    if scale.low is not None and scale.high is not None and np.any(scale.low * scale.high <= 0):
        raise ValueError(f"the range of {scale} holds zero, which is no scale; keep to one side")
    return scale


@builtin_with(tunables={"scales": _clear_of_zero})
def scale_observation(scales: PerField, *, fields: Fields = None) -> Transform:
    """Divide by a number, or by `{field: number}`. Scales that overlap multiply.

    Args:
        scales: A number, an array, `{field: either}`, or a list of such pairs.
        fields: What to scale; by default every float.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.scale_observation({"[2]": 8}))
    >>> env.spec.observation
    Box(-1, 1, (3,), float32)
    """
    choose = _scaled_fields(scales, fields)
    return leafwise("observation", choose, lambda field: _standardized(field, 0, field.option))


@builtin_with(tunables={"scales": _clear_of_zero})
def scale_action(scales: PerField, *, fields: Fields = None) -> Transform:
    """Let the agent act in the env's units divided by a number, or by `{field: number}`.

    Args:
        scales: A number, an array, `{field: either}`, or a list of such pairs.
        fields: What to scale; by default every float.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.scale_action(4)).spec.action
    Box(-0.5, 0.5, (1,), float32)
    """
    choose = _scaled_fields(scales, fields)
    return _affine_action(choose, lambda field: (0, field.option))


@builtin_with(tunables={"std": _clear_of_zero})
def standardize_observation(mean: PerField, std: PerField, *, fields: Fields = None) -> Transform:
    """Subtract a fixed mean and divide by a fixed standard deviation.

    An element that never varied, whose `std` is zero or only rounding, is centred and not divided.

    Args:
        mean, std: A number, an array, `{field: either}`, or a tree such as `summarize` gives.
        fields: What to standardise; by default every number.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.standardize_observation(2, [1, 0, 4])).spec.observation
    Box([-3, -3, -2.5], [-1, -1, 1.5], (3,), float32)
    """
    choose = _with_moments(mean, std, fields, NUMBERS)
    return leafwise("observation", choose, lambda field: _standardized(field, *field.option))


@builtin_with(tunables={"std": _clear_of_zero})
def standardize_action(mean: PerField, std: PerField, *, fields: Fields = None) -> Transform:
    """Let the agent act in standard units: the env gets `mean + std * action`.

    An element that never varied, whose `std` is zero or only rounding, is only centred.

    Args:
        mean, std: A number, an array, `{field: either}`, or a tree such as `summarize` gives.
        fields: What to standardise; by default every float.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.standardize_action(1, 0.5)).spec.action
    Box(-6, 2, (1,), float32)
    """
    return _affine_action(_with_moments(mean, std, fields, FLOATS), lambda field: field.option)


def _with_moments(mean: PerField, std: PerField, fields: Fields, kind: Kind) -> Choose:
    """The fields that have a mean or a standard deviation, with both as their `option`."""
    if any(np.any(x < 0) for x in fixed_numbers("std", std)):
        raise ValueError(f"std must be positive or zero, got {std!r}")

    def choose(spec: Spec, part: str) -> list[Field]:
        means = per_field(spec.spaces[part], mean, fields, kind, "mean", np.add)
        stds = per_field(spec.spaces[part], std, fields, kind, "std", np.multiply)

        def with_both(position: int, field: Field) -> Field:
            centre = means[position].option if position in means else 0
            spread = stds[position].option if position in stds else 1
            return field._replace(option=(centre, _divisor(field, centre, spread)))

        return [
            with_both(i, field)
            for i, field in sorted((means | stds).items())
            if (i in means and i in stds) or names_fields(mean if i in means else std)
        ]

    return choose


def _divisor(field: Field, mean: Any, std: Any) -> Any:
    """`std`, or one where it is no more than rounding leaves of a constant."""
    # NumPy's own sums over a million rows of float64 are only good to about 1e-11.
    resolution = max(float(np.finfo(float_for(field.space.dtype)).eps), 1e-10)
    is_constant = std <= resolution * abs(mean) + np.finfo(np.float64).eps
    return (jnp if options.is_tuned([mean, std]) else np).where(is_constant, 1.0, std)


def _affine_action(choose: Choose, terms: Callable[[Field], tuple]) -> Transform:
    """The env gets `offset + gain * action`, where `terms(field)` is those two."""

    def affine(field: Field) -> Affine:
        offset, gain = terms(field)
        return Affine.of(field.space.dtype, gain=gain, offset=offset)

    def plan(field: Field) -> tuple[Leaf | None, Callable]:
        inner, to_env = field.space, affine(field)

        def scaled(action: jax.Array) -> jax.Array:
            return to_env.forward(action).astype(inner.dtype)

        if options.is_tuned(field.option):
            return None, scaled
        if bounds := to_env.input_bounds(inner.bounds, inner.dtype):
            return inner.replace(low=bounds[0], high=bounds[1]), scaled
        a, b = (to_env.inverse(bound.astype(np.float64)) for bound in inner.bounds)
        outer = inner.replace(low=np.minimum(a, b), high=np.maximum(a, b))
        return outer, lambda x: snap(scaled(x), inner, within(outer, x))

    def undo(field: Field, x: jax.Array) -> jax.Array:
        mapped, outer = affine(field).inverse(x).astype(field.space.dtype), plan(field)[0]
        return mapped if outer is None else snap(mapped, outer, within(field.space, x))

    return leafwise("action", choose, plan, undo)


def _standardized(field: Field, mean: ArrayLike, std: np.ndarray) -> tuple[Box | None, Callable]:
    """The plan for `(x - mean) / std`."""
    inner = field.space
    dtype = inner.dtype if inner.is_continuous else np.dtype(np.float32)
    to_agent = Affine.of(dtype, mean, 1 / std)
    outer = None
    if not options.is_tuned([mean, std]):
        outer = Box(*to_agent.output_bounds(inner.bounds, dtype), inner.shape, dtype)
    return outer, lambda x: to_agent.forward(x).astype(dtype)


def _scaled_fields(scales: PerField, fields: Fields) -> Choose:
    if isinstance(scales, list | tuple) and not scales and fields is None:
        return lambda spec, part: []  # gym-jiminy's way to scale nothing
    if not all(np.all(np.isfinite(x) & (x != 0)) for x in fixed_numbers("scales", scales)):
        raise ValueError(f"a scale must be finite and not zero, got {scales!r}")

    def choose(spec: Spec, part: str) -> list[Field]:
        if part == "observation":
            _refuse_pixels([f for f, _ in selections(spec.observation, scales, fields, ANY)])
        chosen = per_field(spec.spaces[part], scales, fields, FLOATS, "scale", np.multiply)
        return list(chosen.values())

    return choose


def _refuse_pixels(selected: list[Field]) -> None:
    """Only floats are scaled, and whoever divides by 255 means the image."""
    for field in selected:
        if NUMBERS.suits(field.space) and field.space.is_discrete and may_be_image(field.space):
            raise ValueError(
                f"{label(field.path)} is a {field.space.dtype} image, and only floats are scaled; "
                f"for pixels use rescale_observation(0, 1, fields={field.path!r}) or cast them "
                "first, and to scale the rest name it with fields="
            )
