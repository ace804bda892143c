"""Changing the units of values, by fixed numbers."""

from collections.abc import Callable

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxwrap.core import options
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.tunable import Tunable
from jaxwrap.pipeline.registry import builtin, builtin_with
from jaxwrap.spaces import Box, Leaf
from jaxwrap.spaces.affine import Affine
from jaxwrap.spaces.fields import ANY, FLOATS, NUMBERS, Field, Fields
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

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.scale_observation({"[2]": 8}))
    >>> env.spec.observation
    Box(-1, 1, (3,), float32)
    """
    choose = _scaled_fields(scales, fields)
    return leafwise("observation", choose, lambda field: _standardized(field, 0, field.option))


@builtin_with(tunables={"scales": _clear_of_zero})
def scale_action(scales: PerField, *, fields: Fields = None) -> Transform:
    """Let the agent act in the env's units divided by a number, or by `{field: number}`.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.scale_action(4)).spec.action
    Box(-0.5, 0.5, (1,), float32)
    """

    def plan(field: Field) -> tuple[Leaf | None, Callable]:
        inner = field.space
        to_env = Affine.of(inner.dtype, gain=field.option)

        def scaled(action: jax.Array) -> jax.Array:
            return to_env.forward(action).astype(inner.dtype)

        if options.is_tuned(field.option):
            return None, scaled
        if bounds := to_env.input_bounds(inner.bounds, inner.dtype):
            return inner.replace(low=bounds[0], high=bounds[1]), scaled
        a, b = (to_env.inverse(bound.astype(np.float64)) for bound in inner.bounds)
        outer = inner.replace(low=np.minimum(a, b), high=np.maximum(a, b))
        return outer, lambda x: snap(scaled(x), inner, within(outer, x))

    return leafwise("action", _scaled_fields(scales, fields), plan)


@builtin
def standardize_observation(mean: PerField, std: PerField, *, fields: Fields = None) -> Transform:
    """Subtract a fixed mean and divide by a fixed standard deviation.

    Each is a number, an array that broadcasts to every chosen field, or `{field: either}`.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.standardize_observation(2, [1, 1, 4])).spec.observation
    Box([-3, -3, -2.5], [-1, -1, 1.5], (3,), float32)
    """

    def choose(spec: Spec, part: str) -> list[Field]:
        space = spec.spaces[part]
        means = per_field(space, mean, fields, NUMBERS, "mean", np.add)
        stds = per_field(space, std, fields, NUMBERS, "std", np.multiply)
        for field in stds.values():
            if not options.is_tuned(std) and not np.all(field.option > 0):
                raise ValueError(f"std must be positive, got {std!r}")
        return [
            field._replace(
                option=(means[i].option if i in means else 0, stds[i].option if i in stds else 1)
            )
            for i, field in sorted((means | stds).items())
            if (i in means and i in stds) or names_fields(mean if i in means else std)
        ]

    return leafwise("observation", choose, lambda field: _standardized(field, *field.option))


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
