"""Changing the units of values, by fixed numbers."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core.transform import Transform
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Box, Leaf, Space
from jaxwrap.spaces.bounds import constant, float_for, round_outward
from jaxwrap.spaces.fields import FLOATS, NUMBERS, Field, Fields
from jaxwrap.spaces.ranges import snap
from jaxwrap.spaces.values import within
from jaxwrap.transforms.factors import as_factor, product_error
from jaxwrap.transforms.leafwise import Choose, fit_to, leafwise
from jaxwrap.transforms.per_field import pairs_of, per_field


@builtin
def scale_observation(scales: Any, *, fields: Fields = None) -> Transform:
    """Divide by a number, or by `{field: number}`. Scales that overlap multiply.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.scale_observation({"[2]": 8}))
    >>> env.spec.observation
    Box(-1, 1, (3,), float32)
    """

    def plan(field: Field) -> tuple[Box, Callable]:
        return _affine(field, 0, field.option)

    return leafwise("observation", _scaled_fields(scales, fields), plan)


@builtin
def scale_action(scales: Any, *, fields: Fields = None) -> Transform:
    """Let the agent act in the env's units divided by a number, or by `{field: number}`.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.scale_action(4)).spec.action
    Box(-0.5, 0.5, (1,), float32)
    """

    def plan(field: Field) -> tuple[Leaf, Callable]:
        inner, dtype = field.space, float_for(field.space.dtype)
        scale = as_factor(field.option, dtype)
        ends = [bound.astype(np.float64) / scale for bound in inner.bounds]
        low, high, error = np.minimum(*ends), np.maximum(*ends), product_error(scale, dtype)
        # Rounded inward, every action of the agent's is one of the env's.
        slack = [np.nan_to_num(abs(end), posinf=0) * error for end in (low, high)]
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


@builtin
def standardize_observation(mean: Any, std: Any, *, fields: Fields = None) -> Transform:
    """Subtract a fixed mean and divide by a fixed standard deviation.

    Each is a number, an array that broadcasts to every chosen field, or `{field: either}`.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.standardize_observation(2, [1, 1, 4])).spec.observation
    Box([-3, -3, -2.5], [-1, -1, 1.5], (3,), float32)
    """

    def choose(space: Space) -> list[Field]:
        means = per_field(space, mean, fields, NUMBERS, "mean", np.add)
        stds = per_field(space, std, fields, NUMBERS, "std", np.multiply)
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


def _affine(field: Field, shift: Any, scale: Any) -> tuple[Box, Callable]:
    """The plan for `(x - shift) / scale`."""
    inner = field.space
    dtype = inner.dtype if inner.is_continuous else np.dtype(np.float32)
    work = float_for(dtype)
    shift = constant(fit_to(field, shift, "mean").astype(work))
    gain = as_factor(1 / fit_to(field, scale, "scale"), work)

    def end(bound: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore"):
            centred = (bound.astype(work) - shift).astype(np.float64)
            value = centred * gain
        reach = abs(value) + abs(shift.astype(np.float64) * gain)
        slack = np.maximum(product_error(gain, work), 2 * jnp.finfo(work).eps * (shift != 0))
        return value, np.nan_to_num(reach, posinf=0) * slack

    (a, a_slack), (b, b_slack) = map(end, inner.bounds)
    low, high = np.minimum(a - a_slack, b - b_slack), np.maximum(a + a_slack, b + b_slack)

    def to_agent(x: jax.Array) -> jax.Array:
        x = x.astype(work)
        return ((x - shift if shift.any() else x) * gain).astype(dtype)

    return Box(*round_outward(low, high, dtype), inner.shape, dtype), to_agent


def _scaled_fields(scales: Any, fields: Fields) -> Choose:
    for _, scale in pairs_of(scales, fields):
        if not np.all(np.isfinite(np.asarray(scale, float)) & (np.asarray(scale) != 0)):
            raise ValueError(f"a scale must be finite and not zero, got {scale!r}")
    return lambda space: list(
        per_field(space, scales, fields, FLOATS, "scale", np.multiply).values()
    )
