"""What counts as an image."""

import numpy as np

from jaxwrap.spaces.fields import Field, Kind
from jaxwrap.spaces.leaves import Leaf

IMAGE = Kind(
    "field with two axes of 5 or more, as an image has",
    lambda leaf: sum(length >= 5 for length in leaf.shape) >= 2,
)


def may_be_image(leaf: Leaf) -> bool:
    return IMAGE.suits(leaf) or _has_pixels(leaf)


def images_among(fields: list[Field], option: str) -> list[Field]:
    """The images among some fields. Where shapes cannot tell, it asks for `option` to name them.

    Pixels with an image's size are certain; failing those, the first field that may be an image
    is. Whatever has the same height and width, such as a depth map, goes with them.
    """
    fields = [field for field in fields if field.space.ndim >= 2]
    possible = [field for field in fields if may_be_image(field.space) or not field.path]
    certain = [f for f in possible if IMAGE.suits(f.space) and _has_pixels(f.space)]
    sizes = {_size(field.space) for field in certain or possible[:1]}
    for field in possible:
        if _size(field.space) not in sizes:
            raise ValueError(
                f"cannot tell whether {field.path!r}, of shape {field.space.shape}, is an image "
                f"like {(certain or possible)[0].path!r}; name the images with {option}="
            )
    return [field for field in fields if _size(field.space) in sizes]


def _has_pixels(leaf: Leaf) -> bool:
    """Whether it is a grid of bytes, or has an axis short enough to be colours."""
    return leaf.ndim >= 2 and (leaf.dtype == np.uint8 or (leaf.ndim >= 3 and min(leaf.shape) <= 4))


def _size(leaf: Leaf) -> tuple[int, ...]:
    """The two longest axes, which are the height and width in any channel order."""
    longest = np.argsort(np.negative(leaf.shape), kind="stable")[:2]
    return tuple(leaf.shape[axis] for axis in sorted(longest))
