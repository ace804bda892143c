"""The affine map behind every scale and rescale, and what it does to bounds."""

from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from jaxwrap.spaces.bounds import as_numbers, constant, dtype_bounds, float_for, round_outward

Range = tuple[chex.Array, chex.Array]
HostRange = tuple[np.ndarray, np.ndarray]


class Affine(NamedTuple):
    """`(x - origin) * gain + offset`, in the float dtype of its terms, which may be traced."""

    origin: Any
    gain: Any
    offset: Any

    @classmethod
    def of(
        cls, dtype: DTypeLike, origin: ArrayLike = 0, gain: ArrayLike = 1, offset: ArrayLike = 0
    ) -> Self:
        """The map for values of `dtype`. A gain that their arithmetic cannot hold is refused."""
        work = float_for(dtype)
        if not isinstance(gain, jax.Array):
            size = np.abs(np.asarray(gain, np.float64))
            if np.any((size > dtype_bounds(work)[1]) | ((size > 0) & (size < np.finfo(work).tiny))):
                raise ValueError(
                    f"the two ranges are too far apart for {work}; use milder bounds or scales"
                )
        return cls(*(_term(term, work) for term in (origin, gain, offset)))

    @classmethod
    def between(cls, dtype: DTypeLike, source: Range, target: Range) -> Self:
        """The map of one range onto another. A source of one point goes to the middle."""
        (low, high), (start, end) = source, target
        radius = high / 2 - low / 2  # halved first, the widest ranges do not overflow
        gain = (end / 2 - start / 2) / (radius + (radius == 0))
        return cls.of(dtype, low / 2 + high / 2, gain, start / 2 + end / 2)

    def forward(self, x: jax.Array) -> jax.Array:
        x = x.astype(self.gain.dtype)
        with jax.numpy_rank_promotion("allow"):
            scaled = (x if _is_zero(self.origin) else x - self.origin) * self.gain
            return scaled if _is_zero(self.offset) else scaled + self.offset

    def inverse(self, y: chex.Array) -> Any:
        with jax.numpy_rank_promotion("allow"):
            return (y - self.offset) / self.gain + self.origin

    def output_bounds(self, bounds: HostRange, dtype: DTypeLike) -> HostRange:
        """Bounds in `dtype` that hold the result for any input in `bounds`, however it rounds."""

        def end(bound: np.ndarray) -> HostRange:
            with np.errstate(over="ignore"):
                centred = (bound.astype(self.gain.dtype) - self.origin).astype(np.float64)
                value = centred * self.gain + self.offset
            return value, self._slack(value)

        (a, a_slack), (b, b_slack) = map(end, bounds)
        low, high = np.minimum(a - a_slack, b - b_slack), np.maximum(a + a_slack, b + b_slack)
        return round_outward(low, high, dtype)

    def input_bounds(self, bounds: HostRange, dtype: DTypeLike) -> HostRange | None:
        """Bounds in `dtype` whose every result lies in `bounds`; `None` if rounding leaves none."""
        ends = [bound.astype(np.float64) for bound in bounds]
        a, b = map(self.inverse, ends)
        a_slack, b_slack = (self._slack(end) / abs(self.gain) for end in ends)
        low = np.where(self.gain > 0, a + a_slack, b + b_slack)
        high = np.where(self.gain > 0, b - b_slack, a - a_slack)
        top, bottom = round_outward(high, low, dtype)  # swapped, so that they round inward
        top, bottom = np.where(np.isinf(high), high, top), np.where(np.isinf(low), low, bottom)
        has_room = np.all((bottom <= top) & (bottom < np.inf) & (top > -np.inf))
        return (bottom, top) if has_room else None

    def is_exact(self, source: HostRange, target: HostRange) -> bool:
        """Whether the ends of `source` go to those of `target` with nothing rounded."""
        return bool(self._is_power_of_two().all()) and all(
            np.all((x - self.origin) * self.gain + self.offset == y)
            and np.all((x - self.origin).astype(self.gain.dtype) == x - self.origin)
            for x, y in zip(source, target)
        )

    def _is_power_of_two(self) -> np.ndarray:
        return abs(np.frexp(self.gain)[0]) == 0.5

    def _slack(self, result: np.ndarray) -> np.ndarray:
        """How far rounding can move a result, as XLA may regroup it with its neighbours."""
        rounds = ~self._is_power_of_two() | (self.origin != 0) | (self.offset != 0)
        reach = abs(result) + abs(self.origin.astype(np.float64) * self.gain) + abs(self.offset)
        return np.nan_to_num(reach, posinf=0) * (2 * float(np.finfo(self.gain.dtype).eps)) * rounds


def _term(value: ArrayLike, dtype: np.dtype) -> chex.Array:
    is_jax = isinstance(value, jax.Array)
    return jnp.asarray(value, dtype) if is_jax else constant(np.asarray(value).astype(dtype))


def _is_zero(term: chex.Array) -> bool:
    return isinstance(term, np.ndarray) and not term.any()


def rescale(x: ArrayLike, source: ArrayLike, target: ArrayLike) -> jax.Array:
    """Clip `x` to `source` and map it linearly onto `target`. NaN stays NaN.

    A range is a `(low, high)` tuple, or an `[n, 2]` array with one row for each element.

    Args:
        x: A number or an array.
        source: The range that it is in.
        target: The range of the result.

    >>> jw.spaces.rescale([0.0, 3.0], (-1, 1), [[0, 10], [0, 4]]).tolist()
    [5.0, 4.0]
    """
    values = jnp.asarray(x)
    dtype = float_for(values.dtype)
    (low, high), (start, end) = ranges = _pair("source", source), _pair("target", target)
    if isinstance(high - low, np.ndarray | np.generic) and np.any(low >= high):
        raise ValueError(f"the source range needs low < high, got {low} and {high}")
    low, high, start, end = (side.astype(dtype) for side in (low, high, start, end))
    with jax.numpy_rank_promotion("allow"):
        mapped = Affine.between(dtype, *ranges).forward(jnp.clip(values.astype(dtype), low, high))
        # Rounding can overshoot an end.
        return jnp.clip(mapped, jnp.minimum(start, end), jnp.maximum(start, end))


def _pair(name: str, limits: Any) -> Range:
    traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(limits))

    def array(value: Any) -> Any:
        return jnp.asarray(value, float) if traced else as_numbers(name, value)

    if not (isinstance(limits, tuple) and len(limits) == 2):
        table = array(limits)
        if not table.ndim or 2 not in (table.shape[0], table.shape[-1]):
            raise ValueError(f"{name} must be a (low, high) pair or an [n, 2] array")
        limits = (table[..., 0], table[..., 1]) if table.shape[-1] == 2 else table
    low, high = map(array, limits)
    if not traced and not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise ValueError(f"{name} must be a finite range, got {low} and {high}")
    return low, high
