"""Random changes to images."""

import functools
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core import options
from jaxwrap.core.env import TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.core.tunable import ranging
from jaxwrap.pipeline.registry import builtin, builtin_with
from jaxwrap.spaces import Leaf
from jaxwrap.spaces.fields import Field, Fields
from jaxwrap.spaces.leaves import reshaped
from jaxwrap.transforms.image import images, mixed_along, spatial_axes
from jaxwrap.transforms.leafwise import Choose, leafwise, update_spaces, update_values
from jaxwrap.transforms.mask_fact import after_changing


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

    Args:
        fraction: How much of each side is kept.
        shared: Whether all fields are cropped at one place.
        fields: The images; by default they are found by their shapes.
        channel_order: `"channels_last"` or `"channels_first"`.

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

    def central(leaf: Leaf, image: jax.Array) -> jax.Array:
        shape = outer(leaf).shape
        return jax.lax.dynamic_slice(
            image, [(a - b) // 2 for a, b in zip(leaf.shape, shape)], shape
        )

    return _per_episode(images(fields, channel_order), shared, outer, cut, central)


@builtin_with(tunables={"up_down": ranging(0, 1), "left_right": ranging(0, 1)})
def random_flip(
    up_down: float = 0.5,
    left_right: float = 0.5,
    *,
    fields: Fields = None,
    channel_order: str = "channels_last",
) -> Transform:
    """Flip all images together, with these probabilities, drawn once per episode.

    Args:
        up_down, left_right: The probability of each flip.
        fields: The images; by default they are found by their shapes.
        channel_order: `"channels_last"` or `"channels_first"`.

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
            if options.is_tuned(chance) or chance:
                low = np.minimum(low, np.flip(low, axis))
                high = np.maximum(high, np.flip(high, axis))
        return reshaped(leaf, low, high, leaf.shape)

    def flip(leaf: Leaf, image: jax.Array, draws: jax.Array) -> jax.Array:
        for axis, chance, draw in zip(spatial(leaf), chances, draws):
            if options.is_tuned(chance) or chance:
                image = jnp.where(draw < chance, jnp.flip(image, axis), image)
        return image

    return _per_episode(images(fields, channel_order), True, outer, flip, lambda leaf, image: image)


def _per_episode(
    choose: Choose, shared: bool, outer: Callable, change: Callable, steady: Callable
) -> Transform:
    """`change` each image by two uniform draws, one for each side, that last for the episode.

    Once it is deployed, `steady` takes the place of `change`.
    """

    def spec_fn(spec: Spec) -> Spec:
        chosen = choose(spec, "observation")
        space = update_spaces(spec.observation, chosen, lambda field: outer(field.space))
        return after_changing(spec, chosen).replace(observation=space)

    def obs_fn(spec: Spec, key: chex.PRNGKey, draws: Memory, step: TimeStep) -> tuple:
        chosen = choose(spec, "observation")
        if draws is None:
            draws = jax.random.uniform(key, (1 if shared else len(chosen), 2), jnp.float32)
        own = {field.position: draws[0 if shared else i] for i, field in enumerate(chosen)}

        def changed(field: Field, image: jax.Array) -> jax.Array:
            return change(field.space, image, own[field.position])

        observation = update_values(spec.observation, step.observation, chosen, changed)
        return draws, step.replace(observation=observation)

    deployed = leafwise(
        "observation", choose, lambda f: (outer(f.space), functools.partial(steady, f.space))
    )
    return Transform(spec_fn, obs_fn, deployed=deployed)
