"""Resizing as OpenCV's `INTER_AREA` does, one axis at a time."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.spaces.bounds import float_for, is_float

# Past these, a dense matrix or an unrolled sum would grow faster than the image.
_MOST_MATRIX, _MOST_CHANNELS, _MOST_UNROLLED = 2**20, 16, 128


class _Taps(NamedTuple):
    """For each new line, the old lines that it touches and their weights, padded with zeros."""

    lines: np.ndarray
    weights: np.ndarray
    large_values: bool = False
    """Whether they weigh floats whose rounding errors can be large themselves."""


def resample(
    image: jax.Array, axes: tuple[int, int], size: tuple[int, int], largest: float
) -> jax.Array:
    """The image at a new size, in floats. `largest` bounds the size of its values."""
    growth = [new / image.shape[axis] for axis, new in zip(axes, size)]
    # OpenCV averages areas only if neither side grows.
    taps_for = _areas if max(growth) <= 1 else _two_taps
    dtype, divisor = float_for(image.dtype), 1.0
    whole_numbers = not is_float(image.dtype)
    large_values = not whole_numbers and largest > 256
    # Pixels are read out of order and several times, so keep XLA from computing them on demand.
    image = jax.lax.optimization_barrier(image)
    # Shrinking comes first, or the image in between could be far larger than either.
    for axis, new in list(zip(axes, size))[:: -1 if growth[0] > 1 > growth[1] else 1]:
        if new == image.shape[axis]:
            continue
        lines, weights, _ = taps_for(image.shape[axis], new)
        if whole_numbers:
            # Whole weights keep the sums exact, so every backend rounds to the same pixels.
            divisor *= weights[0].sum()
        else:
            # Halved, the largest floats cannot be rounded up to infinities that then cancel.
            weights, divisor = weights / weights[0].sum() / 2, divisor / 2
        taps = _Taps(lines, weights.astype(dtype), large_values)
        if axis == axes[0]:
            image = _mix_rows(image, axis, taps, whole_numbers)
        else:
            image = _mix_columns(image, axis, taps, whole_numbers)
    image = image.astype(dtype)
    if large_values:  # an average of finite values stays finite when the halving is undone
        most = np.finfo(dtype).max * dtype.type(divisor)
        image = jnp.where(jnp.isinf(image), image, jnp.clip(image, -most, most))
    return image * (1 / float(divisor))


def _areas(old: int, new: int) -> _Taps:
    """How much each old pixel overlaps each new one, in whole units."""
    old_width, new_width = new // math.gcd(old, new), old // math.gcd(old, new)
    start = np.arange(new)[:, None] * new_width
    first, last = start // old_width, (start + new_width - 1) // old_width
    lines = first + np.arange((last - first).max() + 1)
    ends = np.minimum(start + new_width, (lines + 1) * old_width)
    overlap = ends - np.maximum(start, lines * old_width)
    return _Taps(np.minimum(lines, last), np.maximum(overlap, 0))


def _two_taps(old: int, new: int) -> _Taps:
    """OpenCV's blend of two neighbours, whose choice depends on these very float operations."""
    zoom, index, total = new / old, np.arange(new), old // math.gcd(old, new)
    left = np.floor(index * (1 / zoom)).astype(int)
    right = np.minimum(left + 1, old - 1)
    share = np.maximum(index + 1 - (left + 1) * zoom, 0).astype(np.float32) % 1
    weight = np.round(share * total).astype(np.float64)
    left = np.where(weight == total, right, left)
    weight = np.where(left == right, 0, weight)
    lines = np.stack([left, np.where(weight > 0, right, left)], axis=1)
    count = 2 if weight.any() else 1
    return _Taps(lines[:, :count], np.stack([total - weight, weight], axis=1)[:, :count])


def _mix_rows(image: jax.Array, axis: int, taps: _Taps, whole_numbers: bool) -> jax.Array:
    """Short periods by slices, since XLA splits even one image's gather between threads."""
    block, repeats = _repeating_block(taps, image.shape[axis])
    if not whole_numbers or block is None or block.size > 16:
        return _by_taps(image, axis, taps)
    before, after = image.shape[:axis], image.shape[axis + 1 :]
    groups = image.reshape(*before, repeats, block.shape[1], *after).astype(block.dtype)
    lines = jnp.unstack(groups, axis=axis + 1)
    sums = [sum(x * weight for x, weight in zip(lines, row) if weight) for row in block]
    return jnp.stack(sums, axis + 1).reshape(*before, len(taps.lines), *after)


def _mix_columns(image: jax.Array, axis: int, taps: _Taps, whole_numbers: bool) -> jax.Array:
    """Apply taps along an axis, in the way that is fastest for their pattern."""
    block, repeats = _repeating_block(taps, image.shape[axis])
    if block is None:
        return _by_taps(image, axis, taps)
    channels = math.prod(image.shape[axis + 1 :])
    shape = *image.shape[:axis], len(taps.lines), *image.shape[axis + 1 :]

    if channels == 1 and 1 in block.shape and block.size <= 8:
        groups = image.astype(block.dtype).reshape(-1, block.shape[1])
        sums = [
            sum(_weighted(groups[:, i], weight, taps) for i, weight in enumerate(row))
            for row in block
        ]
        return jnp.stack(sums, axis=-1).reshape(shape)
    if not whole_numbers:  # a matrix product would spread one infinite depth, as 0 * inf
        return _by_taps(image, axis, taps)
    is_small = channels <= _MOST_CHANNELS and block.size * channels**2 <= _MOST_MATRIX
    if block.shape[1] <= 16 and is_small:  # cheaper than moving the channels out of the way
        return _by_blocks(image, np.kron(block, np.eye(channels)), repeats).reshape(shape)
    lines = jnp.moveaxis(image.astype(block.dtype), axis, -1)
    return jnp.moveaxis(_by_blocks(lines, block, repeats).reshape(*lines.shape[:-1], -1), -1, axis)


def _repeating_block(taps: _Taps, old: int) -> tuple[np.ndarray | None, int]:
    """The `[new, old]` matrix of the taps' period, unless it is large, and how often it repeats.

    160 columns to 84 is four times 40 to 21.
    """
    new = len(taps.lines)
    repeats = math.gcd(old, new)
    starts = np.arange(repeats)[:, None, None] * (old // repeats)
    lines, weights = (x.reshape(repeats, new // repeats, -1) for x in (taps.lines, taps.weights))
    if not (np.all(lines - starts == lines[0]) and np.all(weights == weights[0])):
        repeats = 1
    rows, columns = new // repeats, old // repeats
    if rows * columns > _MOST_MATRIX:
        return None, repeats
    block = np.zeros((rows, columns), taps.weights.dtype)
    np.add.at(block, (np.arange(rows)[:, None], taps.lines[:rows]), taps.weights[:rows])
    return block, repeats


def _by_blocks(image: jax.Array, block: np.ndarray, repeats: int) -> jax.Array:
    """A matrix product for each run of values. Small blocks are slow, so several are joined."""
    most = min(repeats, math.isqrt(_MOST_MATRIX // block.size))
    divisors = [n for n in range(1, most + 1) if repeats % n == 0]
    joined = next((n for n in divisors if n * block.shape[1] >= 32), divisors[-1])
    matrix = np.kron(np.eye(joined), block).T.astype(float_for(image.dtype))
    runs = image.astype(matrix.dtype).reshape(-1, len(matrix))
    return jnp.matmul(runs, matrix, precision="highest")


def _by_taps(image: jax.Array, axis: int, taps: _Taps) -> jax.Array:
    """Each new line as a weighted sum of the few old lines that it touches."""
    width, dtype = taps.weights.shape[1], taps.weights.dtype
    # A line with fewer taps shares its last weight among the spare ones, as 0 * inf is NaN.
    last = (taps.weights > 0).sum(1, keepdims=True) - 1
    weights = np.take_along_axis(taps.weights, np.minimum(np.arange(width), last), 1)
    weights = weights / np.where(np.arange(width) < last, 1, width - last).astype(dtype)
    shape = np.where(np.arange(image.ndim) == axis, -1, 1)

    def add(total: jax.Array, tap: tuple) -> tuple[jax.Array, None]:
        lines = jnp.take(image, tap[0], axis, mode="clip").astype(dtype)
        return total + _weighted(lines, tap[1].reshape(shape), taps), None

    total, _ = add(jnp.zeros((), dtype), (taps.lines[:, 0], weights[:, 0]))
    others = taps.lines.T[1:], weights.T[1:]
    if width > _MOST_UNROLLED:
        return jax.lax.scan(add, total, others, unroll=16)[0]
    for tap in zip(*others):
        total, _ = add(total, tap)
    return total


def _weighted(x: jax.Array, weight: np.ndarray, taps: _Taps) -> jax.Array:
    """`x * weight`, such that equal and opposite values cancel however large they are."""
    is_summed = taps.weights.shape[1] > 1
    return _unfused(x * weight) if taps.large_values and is_summed else x * weight


@jax.custom_jvp
def _unfused(product: jax.Array) -> jax.Array:
    """A product without its last bit, which is the cheapest way to have it rounded by itself.

    Otherwise XLA merges it with a sum, in some programs and not in others. Then `a / 4 + b / 4`
    overflows as `(a + b) / 4`, and the largest float32 and its negative average to 3e30.
    """
    bits = jax.lax.bitcast_convert_type(product, np.dtype(f"i{product.dtype.itemsize}"))
    return jax.lax.bitcast_convert_type(bits & -2, product.dtype)


_unfused.defjvps(lambda tangent, result, product: tangent)
