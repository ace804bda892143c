"""The random shift of DrQ."""

import chex
import jax
import jax.numpy as jnp

from jaxwrap.core import options
from jaxwrap.core.env import TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.core.tunable import ranging
from jaxwrap.pipeline.registry import builtin_with
from jaxwrap.spaces import Leaf
from jaxwrap.spaces.fields import Field, Fields, Kind, resolve
from jaxwrap.spaces.limits import MOST_SIDE
from jaxwrap.transforms.image import mixed_along, spatial_axes, unnamed_images
from jaxwrap.transforms.leafwise import update_spaces, update_values
from jaxwrap.transforms.mask_fact import after_changing

_FRAMES = Kind("field with 2 or more axes (an image or a stack)", lambda leaf: leaf.ndim >= 2)


@builtin_with(tunables={"pad": ranging(0, MOST_SIDE)})
def random_shift(
    pad: options.Count, *, fields: Fields = None, channel_order: str | None = None
) -> Transform:
    """Pad images by repeating their edge, and crop back at a place drawn for every observation.

    All fields move together. So do the frames of a stack, so put it after `frame_stack`.

    Args:
        pad: The most pixels by which an image moves each way.
        fields: The images, or stacks of them.
        channel_order: `"channels_last"` or `"channels_first"`. By default channels are last,
            unless that would make the image only a few pixels high, as with `(4, 84, 84)`.

    >>> env = jw.pipe(jw.make("PlanarArm"), jw.frame_stack(3), jw.random_shift(4))
    >>> env.reset(key)[1].observation["camera"].shape
    (3, 64, 64, 3)
    """
    options.count("pad", pad, least=0, most=MOST_SIDE)
    if channel_order is not None:
        spatial_axes(channel_order)  # refuses an unknown one

    def axes(leaf: Leaf) -> tuple[int, int]:
        is_first = _has_channels_first(leaf) if channel_order is None else "first" in channel_order
        rows = leaf.ndim - (2 if is_first or leaf.ndim == 2 else 3)
        return rows, rows + 1

    def chosen(spec: Spec) -> list[Field]:
        if fields is None:
            return unnamed_images(spec, _FRAMES)
        return resolve(spec.observation, fields, _FRAMES)

    def outer(field: Field) -> Leaf:
        leaf = field.space
        return mixed_along(leaf, axes(leaf), tuple(leaf.shape[axis] for axis in axes(leaf)))

    def spec_fn(spec: Spec) -> Spec:
        space = update_spaces(spec.observation, chosen(spec), outer)
        return after_changing(spec, chosen(spec)).replace(observation=space)

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        moves = jax.random.randint(key, (2,), -pad, pad + 1, jnp.int32)

        def shifted(field: Field, image: jax.Array) -> jax.Array:
            for axis, move in zip(axes(field.space), moves):
                index = jnp.arange(image.shape[axis], dtype=jnp.int32) + move
                image = jnp.take(image, index, axis, mode="clip")
            return image

        observation = update_values(spec.observation, step.observation, chosen(spec), shifted)
        return memory, step.replace(observation=observation)

    return Transform(spec_fn, obs_fn, deployed=Transform())


def _has_channels_first(leaf: Leaf) -> bool:
    first, *sides = leaf.shape[-3:]
    return any(first < least <= min(sides) for least in (5, 16))
