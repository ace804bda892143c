"""Images: `HW` or `HWC` arrays, or `CHW` with `channel_order="channels_first"`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core import options
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Leaf
from jaxwrap.spaces.bounds import float_for
from jaxwrap.spaces.fields import NUMBERS, Field, Fields, Kind, resolve
from jaxwrap.spaces.images import IMAGE, images_among
from jaxwrap.spaces.leaves import reshaped
from jaxwrap.spaces.limits import MOST_ELEMENTS, MOST_SIDE, require_at_most
from jaxwrap.spaces.rounding import from_average
from jaxwrap.spaces.values import label
from jaxwrap.transforms.leafwise import Choose, leafwise
from jaxwrap.transforms.mask_fact import is_mask
from jaxwrap.transforms.resampling import resample

_GRIDS = Kind("field with 2 or 3 axes (an image)", lambda leaf: leaf.ndim in (2, 3))
_PIXELS = Kind(
    "Box with 2 or 3 axes (an image)", lambda leaf: _GRIDS.suits(leaf) and NUMBERS.suits(leaf)
)

# BT.601 in units of 2**-15.
_LUMA = (9798, 19235, 3735)


@builtin
def resize(
    height: int, width: int, *, fields: Fields = None, channel_order: str = "channels_last"
) -> Transform:
    """Resize images, up or down, as OpenCV's `INTER_AREA` does. The dtype is kept.

    Args:
        height, width: The new size.
        fields: The images; by default they are found by their shapes.
        channel_order: `"channels_last"` or `"channels_first"`.

    >>> jw.pipe(jw.make("PlanarArm"), jw.resize(32, 48)).spec.observation["camera"]
    Box(0, 255, (32, 48, 3), uint8)
    """
    options.whole("height", height, most=MOST_SIDE)
    options.whole("width", width, most=MOST_SIDE)
    spatial = spatial_axes(channel_order)

    def plan(field: Field) -> tuple[Leaf, Callable]:
        axes = spatial(field.space)
        outer = mixed_along(field.space, axes, (height, width))
        require_at_most(MOST_ELEMENTS, outer.size, "elements", "use a smaller height and width")
        largest = max(abs(bound.astype(np.float64)).max(initial=0) for bound in outer.bounds)
        return outer, lambda x: from_average(outer, resample(x, axes, (height, width), largest))

    return leafwise("observation", images(fields, channel_order, _PIXELS), plan)


@builtin
def grayscale(*, fields: Fields = None, channel_order: str = "channels_last") -> Transform:
    """Turn RGB into BT.601 luma, keeping one channel and the dtype.

    Args:
        fields: The images; by default they are found by their shapes.
        channel_order: `"channels_last"` or `"channels_first"`.

    >>> jw.pipe(jw.make("PlanarArm"), jw.grayscale()).spec.observation["camera"]
    Box(0, 255, (64, 64, 1), uint8)
    """
    axis = _channel_axis(channel_order)

    def plan(field: Field) -> tuple[Leaf, Callable]:
        outer = mixed_along(field.space, (axis,), (1,))

        def to_gray(image: jax.Array) -> jax.Array:
            channels = [jax.lax.index_in_dim(image, i, axis, keepdims=False) for i in range(3)]
            if outer.is_discrete and outer.dtype.itemsize <= 2:
                luma: Any = sum(c.astype(jnp.int32) * w for c, w in zip(channels, _LUMA))
                return ((luma + 2**14) >> 15).astype(outer.dtype).reshape(outer.shape)
            luma = sum(c.astype(float_for(c.dtype)) * (w / 2**15) for c, w in zip(channels, _LUMA))
            return from_average(outer, luma.reshape(outer.shape))

        return outer, to_gray

    return leafwise("observation", images(fields, channel_order, rgb(channel_order)), plan)


@builtin
def crop(
    top: int,
    left: int,
    height: int,
    width: int,
    *,
    fields: Fields = None,
    channel_order: str = "channels_last",
) -> Transform:
    """Cut a window out of each image.

    Args:
        top, left: The window's first row and column.
        height, width: Its size.
        fields: The images; by default they are found by their shapes.
        channel_order: `"channels_last"` or `"channels_first"`.

    >>> jw.pipe(jw.make("PlanarArm"), jw.crop(8, 0, 48, 64)).spec.observation["camera"].shape
    (48, 64, 3)
    """
    options.whole("top", top, least=0)
    options.whole("left", left, least=0)
    options.whole("height", height)
    options.whole("width", width)
    spatial = spatial_axes(channel_order)

    def plan(field: Field) -> tuple[Leaf, Callable]:
        inner, (rows, columns) = field.space, spatial(field.space)
        if top + height > inner.shape[rows] or left + width > inner.shape[columns]:
            raise ValueError(
                f"the window ends at row {top + height} and column {left + width}, outside an "
                f"image of {inner.shape[rows]} by {inner.shape[columns]}; move or shrink it"
            )
        window = (slice(None),) * rows + np.s_[top : top + height, left : left + width]
        low, high = inner.low[window], inner.high[window]
        return reshaped(inner, low, high, low.shape), lambda image: image[window]

    return leafwise("observation", images(fields, channel_order), plan)


@builtin
def channels_first(*, fields: Fields = None) -> Transform:
    """Turn `HWC` images into `CHW`.

    Args:
        fields: The images; by default they are found by their shapes.

    >>> jw.pipe(jw.make("PlanarArm"), jw.channels_first()).spec.observation["camera"].shape
    (3, 64, 64)
    """

    def plan(field: Field) -> tuple[Leaf, Callable]:
        low, high = (np.moveaxis(bound, 2, 0) for bound in field.space.bounds)
        outer = reshaped(field.space, low, high, np.roll(field.space.shape, 1).tolist())
        return outer, lambda image: jnp.moveaxis(image, 2, 0)

    kind = Kind("field with 3 axes (an HWC image)", lambda leaf: leaf.ndim == 3)
    return leafwise("observation", images(fields, "channels_last", kind), plan)


def images(fields: Fields, channel_order: str, kind: Kind = _GRIDS) -> Choose:
    """A choice of images. Unless fields are named, it refuses to guess where it may be wrong."""
    channels = _channel_axis(channel_order)

    def choose(spec: Spec, part: str) -> list[Field]:
        return unnamed(spec) if fields is None else resolve(spec.observation, fields, kind)

    def unnamed(spec: Spec) -> list[Field]:
        in_mask = is_mask(spec)
        for field in resolve(spec.observation, None):
            leaf = field.space
            sides = leaf.shape if channels else leaf.shape[::-1]
            is_odd = leaf.ndim > 3 or (leaf.ndim == 3 and sides[0] < 16 <= min(sides[1:]))
            if is_odd and not in_mask(field):
                raise ValueError(
                    f"{label(field.path)} has shape {leaf.shape}, unlike one {channel_order} "
                    "image; put this stage before frame_stack and channels_first, set "
                    "channel_order, or name the images with fields="
                )
        return unnamed_images(spec, kind)

    return choose


def unnamed_images(spec: Spec, kind: Kind) -> list[Field]:
    """The fields of a kind that are images by their shapes, the action mask aside."""
    in_mask = is_mask(spec)
    suited = [field for field in resolve(spec.observation, None, kind) if not in_mask(field)]
    if found := images_among(suited, "fields"):
        return found
    raise ValueError(
        f"needs a {IMAGE.description}, other than the action mask; "
        "to use another field as an image, name it with fields="
    )


def rgb(channel_order: str) -> Kind:
    axis = _channel_axis(channel_order)
    return Kind(
        f"Box with 3 colour channels ({channel_order})",
        lambda leaf: _PIXELS.suits(leaf) and leaf.ndim == 3 and leaf.shape[axis] == 3,
    )


def spatial_axes(channel_order: str) -> Callable[[Leaf], tuple[int, int]]:
    """A function from an image's space to the axes of its rows and columns."""
    channels = _channel_axis(channel_order)
    return lambda leaf: (1, 2) if leaf.ndim == 3 and channels == 0 else (0, 1)


def mixed_along(leaf: Leaf, axes: tuple[int, ...], sizes: tuple[int, ...]) -> Leaf:
    """The space of an image whose values may come from anywhere along `axes`."""
    shape = [dict(zip(axes, sizes)).get(axis, size) for axis, size in enumerate(leaf.shape)]
    low, high = leaf.bounds
    return reshaped(leaf, low.min(axes, keepdims=True), high.max(axes, keepdims=True), shape)


def _channel_axis(channel_order: str) -> int:
    axes = {"channels_last": 2, "channels_first": 0}
    if channel_order not in axes:
        raise ValueError(f"channel_order must be one of {list(axes)}, got {channel_order!r}")
    return axes[channel_order]
