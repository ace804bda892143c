"""Clipping. NaN passes through, so that it is seen."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxwrap.core import options
from jaxwrap.core.transform import Transform
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Box, Leaf, dtype_bounds
from jaxwrap.spaces.bounds import constant
from jaxwrap.spaces.fields import NUMBERS, Field, Fields
from jaxwrap.transforms.leafwise import leafwise, selecting, with_fixed_bounds, with_range
from jaxwrap.transforms.per_field import PerField, fit_to


@builtin
def clip_observation(
    low: PerField | None = None, high: PerField | None = None, *, fields: Fields = None
) -> Transform:
    """Clip the observation to either bound or both.

    Args:
        low, high: A number, an array, or a tree such as `summarize` gives. `None` is an open side.
        fields: What to clip; by default every `Box` of numbers.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.clip_observation(-2, 2)).spec.observation
    Box([-1, -1, -2], [1, 1, 2], (3,), float32)
    """
    return _clipping("observation", low, high, fields)


@builtin
def clip_reward(
    low: PerField | None = None, high: PerField | None = None, *, fields: Fields = None
) -> Transform:
    """Clip the reward to either bound or both.

    Args:
        low, high: A number, an array, or a tree such as `summarize` gives. `None` is an open side.
        fields: What to clip, if the reward has several parts.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.clip_reward(-1, 1)).spec.reward
    Box(-1, 1, (), float32)
    """
    return _clipping("reward", low, high, fields)


@builtin
def clip_action(
    low: PerField | None = -1e9, high: PerField | None = 1e9, *, fields: Fields = None
) -> Transform:
    """Clip actions to the env's bounds, narrowed by these. Outside `jit`, NaN raises.

    Args:
        low, high: A number, an array, or a tree such as `summarize` gives. `None` is an open side.
        fields: What to clip; by default every `Box` of numbers.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.clip_action(high=1)).spec.action
    Box(-2, 1, (1,), float32)
    """

    def plan(field: Field) -> tuple[Leaf | None, Callable]:
        if options.is_tuned(limits := field.option):
            to_limits, to_bounds = (
                _tuned_clip(field, *limits),
                _clip(field.space, *field.space.bounds),
            )
            return None, lambda x: to_bounds(to_limits(x))
        inner, (least, most) = field.space, _limits(field, *limits)
        bounds = np.maximum(inner.bounds[0], least), np.minimum(inner.bounds[1], most)
        if np.any(bounds[0] > bounds[1]):
            raise ValueError(f"no action of {inner} lies between {low!r} and {high!r}; widen them")
        return inner.replace(low=bounds[0], high=bounds[1]), _clip(inner, *bounds)

    choose = with_range(selecting(fields, NUMBERS, blocks=True, optional=True), low, high)
    return leafwise(
        "action",
        with_fixed_bounds(choose),
        plan,
        lambda field, x: x,
        clips_actions=True,
        rejects_nan=True,
    )


def _clipping(part: str, low: PerField | None, high: PerField | None, fields: Fields) -> Transform:
    if low is None and high is None:
        raise ValueError("give low, high or both")

    def plan(field: Field) -> tuple[Box | None, Callable]:
        if options.is_tuned(limits := field.option):
            return None, _tuned_clip(field, *limits)
        inner, (least, most) = field.space, _limits(field, *limits)
        bottom, top = (np.clip(bound, least, most).astype(least.dtype) for bound in inner.bounds)
        return Box(bottom, top, inner.shape, inner.dtype), _clip(inner, least, most)

    return leafwise(part, with_range(selecting(fields, NUMBERS, blocks=True), low, high), plan)


def _limits(field: Field, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The limits in the field's dtype. A side beyond its range, or outside the block, is open."""
    least, most = dtype_bounds(field.space.dtype)
    low, high = fit_to(field, low, "low"), fit_to(field, high, "high")
    low = np.where(field.selected & (low > least), low, -np.inf)
    high = np.where(field.selected & (high < most), high, np.inf)
    return field.space.replace(low=low, high=high).bounds


def _clip(leaf: Leaf, low: np.ndarray, high: np.ndarray) -> Callable[[jax.Array], jax.Array]:
    low_or_none, high_or_none = (
        None if np.isinf(side).all() else constant(side) for side in (low, high)
    )
    return lambda x: jnp.clip(x.astype(leaf.dtype), low_or_none, high_or_none)


def _tuned_clip(field: Field, low: ArrayLike, high: ArrayLike) -> Callable[[jax.Array], jax.Array]:
    least, most = jnp.asarray(fit_to(field, low, "low")), jnp.asarray(fit_to(field, high, "high"))
    if field.space.is_discrete:
        least, most = jnp.ceil(least), jnp.floor(most)
    dtype = field.space.dtype  # to which a cast saturates
    return lambda x: jnp.clip(x.astype(dtype), least.astype(dtype), most.astype(dtype))
