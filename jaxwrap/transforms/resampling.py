"""Resizing as OpenCV's `INTER_AREA` does, one axis at a time."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.spaces.bounds import float_for, is_float


def resample(image: jax.Array, axes: tuple[int, int], size: tuple[int, int]) -> jax.Array:
    """The image at a new size, in floats."""
    # OpenCV averages areas only if neither side grows.
    shrinking = all(new <= image.shape[axis] for axis, new in zip(axes, size))
    dtype, divisor = float_for(image.dtype), 1.0
    whole_numbers = not is_float(image.dtype)
    for axis, new in zip(axes, size):
        if new == image.shape[axis]:
            continue
        weights = (_areas if shrinking else _two_taps)(image.shape[axis], new)
        if whole_numbers:
            # Whole weights keep the sums exact, so every backend rounds to the same pixels.
            divisor *= weights[0].sum()
        else:
            weights = weights / weights[0].sum()
        image = _mix(image, axis, weights.astype(dtype), axis == axes[1], whole_numbers)
    return image.astype(dtype) * (1 / float(divisor))


def _areas(old: int, new: int) -> np.ndarray:
    """How much each old pixel overlaps each new one, in whole units."""
    unit = math.gcd(old, new)
    new_edges = np.arange(new + 1)[:, None] * (old // unit)
    old_edges = np.arange(old + 1)[None, :] * (new // unit)
    ends = np.minimum(new_edges[1:], old_edges[:, 1:])
    return np.maximum(ends - np.maximum(new_edges[:-1], old_edges[:, :-1]), 0)


def _two_taps(old: int, new: int) -> np.ndarray:
    """OpenCV's blend of two neighbours, whose choice depends on these very float operations."""
    zoom, index, total = new / old, np.arange(new), old // math.gcd(old, new)
    left = np.floor(index * (1 / zoom)).astype(int)
    share = np.maximum(index + 1 - (left + 1) * zoom, 0).astype(np.float32) % 1
    right_weight = np.round(share * total)
    weights = np.zeros((new, old))
    np.add.at(weights, (index, left), total - right_weight)
    np.add.at(weights, (index, np.minimum(left + 1, old - 1)), right_weight)
    return weights


def _mix(
    image: jax.Array, axis: int, weights: np.ndarray, columns: bool, finite: bool
) -> jax.Array:
    """Apply `[new, old]` weights along an axis, in the way that is fastest for their pattern."""
    # The weights repeat: 160 columns to 84 is four times 40 to 21.
    repeats = math.gcd(*weights.shape)
    block = weights[: len(weights) // repeats, : weights.shape[1] // repeats]
    if not np.array_equal(np.kron(np.eye(repeats), block), weights):
        repeats, block = 1, weights
    narrow = block.shape[1] <= 8
    # A matrix product would spread one infinite depth over its whole row, as 0 * inf.
    if not (columns and (narrow or finite)):
        return _by_taps(image, axis, weights)
    if not narrow:  # a product with a small block is slow, so take several at once
        enough = (n for n in range(1, repeats) if repeats % n == 0 and n * block.shape[1] >= 32)
        block = np.kron(np.eye(next(enough, repeats), dtype=block.dtype), block)
    lines = jnp.moveaxis(image.astype(weights.dtype), axis, -1)
    groups = lines.reshape(-1, block.shape[1])
    if narrow:
        sums = [sum(groups[:, i] * row[i] for i in np.flatnonzero(row)) for row in block]
        mixed = jnp.stack(sums, axis=-1)
    else:
        mixed = jnp.matmul(groups, block.T, precision="highest")
    return jnp.moveaxis(mixed.reshape(*lines.shape[:-1], -1), -1, axis)


def _by_taps(image: jax.Array, axis: int, weights: np.ndarray) -> jax.Array:
    """Each new line as a weighted sum of the few old lines that it touches."""
    touched = weights > 0
    first, count = touched.argmax(1), touched.sum(1)
    shape = np.where(np.arange(image.ndim) == axis, -1, 1)
    if count.max() * len(weights) > 1.4 * image.shape[axis]:
        # Lines are read several times, so keep XLA from computing them anew each time.
        image = jax.lax.optimization_barrier(image)
    total = jnp.zeros((), weights.dtype)
    for tap in range(count.max()):
        # A line with fewer taps shares its last weight among the spare ones.
        index = first + np.minimum(tap, count - 1)
        repeats = np.where(tap < count - 1, 1, count.max() - count + 1).astype(weights.dtype)
        weight = weights[np.arange(len(index)), index] / repeats
        lines = jnp.take(image, index, axis, mode="clip")
        total += lines.astype(weights.dtype) * weight.reshape(shape)
    return total
