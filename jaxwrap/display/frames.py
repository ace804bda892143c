"""Recorded arrays as something to draw."""

from typing import Any

import jax
import numpy as np

from jaxwrap.batch.rollout import Trajectory
from jaxwrap.spaces import Leaf
from jaxwrap.spaces.fields import Kind

IMAGE = Kind("field that looks like an image", lambda leaf: sum(n >= 5 for n in leaf.shape) >= 2)
NOT_IMAGE = Kind("field that is not an image", lambda leaf: not IMAGE.suits(leaf))


def as_rgb(image: np.ndarray, low: float, high: float) -> np.ndarray:
    """An image as uint8 RGB. Stacked frames, and channels that are not colours, go side by side."""
    sides = np.sort(np.argsort(image.shape, kind="stable")[-2:])
    image = np.moveaxis(image, sides, (0, 1))
    channels = 3 if image.ndim > 2 and 3 in (image.shape[-1], image.shape[2]) else 1
    if channels == 3 and image.shape[-1] != 3:
        image = np.moveaxis(image, 2, -1)
    tiles = np.moveaxis(image.reshape(*image.shape[:2], -1, channels), 2, 0)
    shades = (np.concatenate(tiles, axis=1).astype(float) - low) / ((high - low) or 1)
    pixels = np.round(255 * np.nan_to_num(shades).clip(0, 1)).astype(np.uint8)
    return np.repeat(pixels, 3 // channels, axis=-1)


def shown_range(values: np.ndarray, leaf: Leaf) -> tuple[float, float]:
    """Black and white: the ends of uint8, or else those of the data."""
    finite = values[np.isfinite(values)].astype(float)
    return (0, 255) if leaf.dtype == np.uint8 or not finite.size else (finite.min(), finite.max())


def one_env(trajectory: Trajectory, index: int) -> Any:
    """One env's part of a trajectory, on the host."""
    if trajectory.done is None:
        raise ValueError('the trajectory has no "done"; add it to rollout\'s keep')
    if trajectory.done.ndim > 2:
        raise ValueError("the trajectory has a seed axis; pick one with jax.tree.map first")
    batched = trajectory.done.ndim == 2
    drawn = trajectory.replace(info=None, extras=None, next_observation=None)
    return jax.tree.map(lambda x: np.asarray(x)[:, index] if batched else np.asarray(x), drawn)
