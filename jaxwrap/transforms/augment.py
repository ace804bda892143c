"""Random changes to the observation."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core import options
from jaxwrap.core.env import TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Leaf
from jaxwrap.spaces.bounds import float_for
from jaxwrap.spaces.fields import FLOATS, Field, Fields, resolve
from jaxwrap.spaces.leaves import reshaped
from jaxwrap.transforms.image import images, mixed_along, spatial_axes
from jaxwrap.transforms.leafwise import Choose, fit_to, leaves_of, with_leaves


@builtin
def random_crop(
    fraction: float = 0.8,
    shared: bool = True,
    *,
    fields: Fields = None,
    channel_order: str = "channels_last",
) -> Transform:
    """Crop each side to a fraction of its length, at a place drawn once per episode.

    With `shared`, every field is cropped at the same place.

    >>> jw.pipe(jw.make("PlanarArm"), jw.random_crop(0.75)).spec.observation["camera"].shape
    (48, 48, 3)
    """
    options.fraction("fraction", fraction)
    spatial = spatial_axes(channel_order)

    def outer(leaf: Leaf) -> Leaf:
        # The small term keeps 0.29 * 100 from rounding down to 28.
        sizes = tuple(int(leaf.shape[axis] * fraction + 1e-6) for axis in spatial(leaf))
        if not all(sizes):
            raise ValueError(f"{fraction} of {leaf} is empty; use a larger fraction")
        return mixed_along(leaf, spatial(leaf), sizes)

    def cut(leaf: Leaf, image: jax.Array, draws: jax.Array) -> jax.Array:
        shape, start = outer(leaf).shape, [jnp.int32(0)] * leaf.ndim
        for axis, draw in zip(spatial(leaf), draws):
            start[axis] = (draw * (leaf.shape[axis] - shape[axis] + 1)).astype(jnp.int32)
        return jax.lax.dynamic_slice(image, start, shape)

    return _per_episode(images(fields, channel_order), shared, outer, cut)


@builtin
def random_flip(
    up_down: float = 0.5,
    left_right: float = 0.5,
    *,
    fields: Fields = None,
    channel_order: str = "channels_last",
) -> Transform:
    """Flip all images together, with these probabilities, drawn once per episode.

    >>> arm = jw.make("PlanarArm")
    >>> mirrored = jw.pipe(arm, jw.random_flip(0, 1)).reset(key)[1].observation["camera"]
    >>> bool((mirrored == arm.reset(key)[1].observation["camera"][:, ::-1]).all())
    True
    """
    options.fraction("up_down", up_down)
    options.fraction("left_right", left_right)
    spatial, chances = spatial_axes(channel_order), (up_down, left_right)

    def outer(leaf: Leaf) -> Leaf:
        low, high = leaf.bounds
        for axis, chance in zip(spatial(leaf), chances):
            if chance:
                low = np.minimum(low, np.flip(low, axis))
                high = np.maximum(high, np.flip(high, axis))
        return reshaped(leaf, low, high, leaf.shape)

    def flip(leaf: Leaf, image: jax.Array, draws: jax.Array) -> jax.Array:
        for axis, chance, draw in zip(spatial(leaf), chances, draws):
            if chance:
                image = jnp.where(draw < chance, jnp.flip(image, axis), image)
        return image

    return _per_episode(images(fields, channel_order), True, outer, flip)


def _per_episode(choose: Choose, shared: bool, outer: Callable, change: Callable) -> Transform:
    """Change each image by two uniform draws, one for each side, that last for the episode."""

    def spec_fn(spec: Spec) -> Spec:
        spaces = ((f.position, outer(f.space)) for f in choose(spec.observation))
        return spec.replace(observation=with_leaves(spec.observation, spaces))

    def obs_fn(spec: Spec, key: chex.PRNGKey, draws: Memory, step: TimeStep) -> tuple:
        chosen = choose(spec.observation)
        if draws is None:
            draws = jax.random.uniform(key, (1 if shared else len(chosen), 2), jnp.float32)
        leaves = leaves_of(spec.observation, step.observation)
        for index, field in enumerate(chosen):
            image = leaves[field.position]
            leaves[field.position] = change(field.space, image, draws[0 if shared else index])
        return draws, step.replace(observation=with_leaves(spec.observation, enumerate(leaves)))

    return Transform(spec_fn, obs_fn)


@builtin
def add_noise(std: Any, *, fields: Fields = None) -> Transform:
    """Add fresh Gaussian noise to the observation in every step. Its bounds open up.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.add_noise(0.1, fields="[2]")).spec.observation
    Box([-1, -1, -inf], [1, 1, inf], (3,), float32)
    """
    if not np.all(np.isfinite(np.asarray(std, float)) & (np.asarray(std) >= 0)):
        raise ValueError(f"std must be finite and not negative, got {std}")

    def noisy(spec: Spec) -> list[tuple[Field, np.ndarray]]:
        chosen = resolve(spec.observation, fields, FLOATS, blocks=True)
        return [(f, fit_to(f, std, "std") * f.selected) for f in chosen]

    def spec_fn(spec: Spec) -> Spec:
        def opened(leaf: Leaf, where: np.ndarray) -> Leaf:
            low, high = leaf.bounds
            return leaf.replace(
                low=np.where(where, -np.inf, low), high=np.where(where, np.inf, high)
            )

        spaces = ((field.position, opened(field.space, scale > 0)) for field, scale in noisy(spec))
        return spec.replace(observation=with_leaves(spec.observation, spaces))

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        chosen, leaves = noisy(spec), leaves_of(spec.observation, step.observation)
        sizes = [field.space.size for field, _ in chosen]
        draws = jax.lax.split(jax.random.normal(key, (sum(sizes),), jnp.float32), sizes)
        for (field, scale), draw in zip(chosen, draws):
            leaf = field.space
            noise = draw.reshape(leaf.shape) * scale.astype(float_for(leaf.dtype))
            leaves[field.position] = (leaves[field.position] + noise).astype(leaf.dtype)
        return memory, step.replace(observation=with_leaves(spec.observation, enumerate(leaves)))

    return Transform(spec_fn, obs_fn)
