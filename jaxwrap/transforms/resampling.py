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
    # Pixels are read out of order and several times, so keep XLA from computing them on demand.
    image = jax.lax.optimization_barrier(image)
    for axis, new in zip(axes, size):
        if new == image.shape[axis]:
            continue
        weights = (_areas if shrinking else _two_taps)(image.shape[axis], new)
        if whole_numbers:
            # Whole weights keep the sums exact, so every backend rounds to the same pixels.
            divisor *= weights[0].sum()
        else:
            # Halved, the largest floats cannot be rounded up to infinities that then cancel.
            weights, divisor = weights / weights[0].sum() / 2, divisor / 2
        if axis == axes[0]:
            image = _by_taps(image, axis, weights.astype(dtype))
        else:
            image = _mix_columns(image, axis, weights.astype(dtype), whole_numbers)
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


def _mix_columns(image: jax.Array, axis: int, weights: np.ndarray, finite: bool) -> jax.Array:
    """Apply `[new, old]` weights along an axis, in the way that is fastest for their pattern."""
    # The weights repeat: 160 columns to 84 is four times 40 to 21.
    repeats = math.gcd(*weights.shape)
    block = weights[: len(weights) // repeats, : weights.shape[1] // repeats]
    if not np.array_equal(np.kron(np.eye(repeats), block), weights):
        repeats, block = 1, weights
    channels = math.prod(image.shape[axis + 1 :])
    shape = *image.shape[:axis], len(weights), *image.shape[axis + 1 :]

    if channels == 1 and 1 in block.shape and block.size <= 8:
        groups = image.astype(weights.dtype).reshape(-1, block.shape[1])
        sums = [sum(groups[:, i] * weight for i, weight in enumerate(row)) for row in block]
        return jnp.stack(sums, axis=-1).reshape(shape)
    if not finite:  # a matrix product would spread one infinite depth over its row, as 0 * inf
        return _by_taps(image, axis, weights)
    if block.shape[1] <= 16:  # cheaper than moving the channels out of the way
        return _by_blocks(image, np.kron(block, np.eye(channels)), repeats).reshape(shape)
    lines = jnp.moveaxis(image.astype(weights.dtype), axis, -1)
    return jnp.moveaxis(_by_blocks(lines, block, repeats).reshape(*lines.shape[:-1], -1), -1, axis)


def _by_blocks(image: jax.Array, block: np.ndarray, repeats: int) -> jax.Array:
    """A matrix product for each run of values. Small blocks are slow, so several are joined."""
    enough = (n for n in range(1, repeats) if repeats % n == 0 and n * block.shape[1] >= 32)
    matrix = np.kron(np.eye(next(enough, repeats)), block).T.astype(float_for(image.dtype))
    runs = image.astype(matrix.dtype).reshape(-1, len(matrix))
    return jnp.matmul(runs, matrix, precision="highest")


def _by_taps(image: jax.Array, axis: int, weights: np.ndarray) -> jax.Array:
    """Each new line as a weighted sum of the few old lines that it touches."""
    touched = weights > 0
    first, count = touched.argmax(1), touched.sum(1)
    shape = np.where(np.arange(image.ndim) == axis, -1, 1)
    total = jnp.zeros((), weights.dtype)
    for tap in range(count.max()):
        # A line with fewer taps shares its last weight among the spare ones.
        index = first + np.minimum(tap, count - 1)
        repeats = np.where(tap < count - 1, 1, count.max() - count + 1).astype(weights.dtype)
        weight = weights[np.arange(len(index)), index] / repeats
        lines = jnp.take(image, index, axis, mode="clip")
        total += lines.astype(weights.dtype) * weight.reshape(shape)
    return total
