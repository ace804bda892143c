"""Bounds on the host: dtype ranges, exact casts and compact storage."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike


def is_float(dtype: DTypeLike) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def float_for(dtype: DTypeLike) -> np.dtype:
    """The dtype to do arithmetic in: float32, unless the input is float64."""
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def sum_dtype(dtype: DTypeLike) -> np.dtype:
    """A dtype in which a few values add up without overflow."""
    return jnp.promote_types(dtype, jnp.float32 if is_float(dtype) else jnp.int32)


def dtype_bounds(dtype: DTypeLike) -> tuple[float, float]:
    """The smallest and largest finite values of a dtype.

    Args:
        dtype: A float, integer or bool dtype.

    >>> jw.spaces.dtype_bounds("uint8"), jw.spaces.dtype_bounds("float16")
    ((0, 255), (-65504.0, 65504.0))
    """
    dtype = jnp.dtype(dtype)
    if dtype == np.bool_:
        return 0, 1
    if jnp.issubdtype(dtype, jnp.integer):
        return int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max)
    if is_float(dtype):
        return float(jnp.finfo(dtype).min), float(jnp.finfo(dtype).max)
    raise ValueError(f"a space holds floats, integers or bools, not {dtype}")


def as_numbers(name: str, value: object) -> np.ndarray:
    """An option as float64. Text is refused, though NumPy would read some of it as numbers."""
    try:
        if np.asarray(value).dtype.kind not in "SUc" and value is not None:
            return np.asarray(value, np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{name} must be a number or an array of numbers, got {value!r}")


def compact(array: np.ndarray) -> np.ndarray:
    """Shrink to length one each axis along which nothing changes."""
    array = array[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in array.strides)]
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(0, 1),)]
        if np.all(array == first):
            array = first
    return np.array(array)


def constant(array: np.ndarray) -> np.ndarray:
    """An array to compute with: a scalar if it can be, which XLA writes into the kernel."""
    array = compact(np.asarray(array))
    return array.reshape(()) if array.size == 1 else array


def cast_bound(value: ArrayLike | None, side: str, asked: np.dtype, dtype: np.dtype) -> np.ndarray:
    """A `"low"` or `"high"` bound in `dtype`, to which JAX narrowed the dtype `asked` for."""
    open_side = -np.inf if side == "low" else np.inf
    bound = compact(np.asarray(open_side if value is None else value))
    if not (is_float(bound.dtype) or bound.dtype.kind in "iub"):
        raise ValueError(f"{side} must hold numbers, got {value!r}")
    if is_float(bound.dtype):
        largest = dtype_bounds(bound.dtype)[1]
        bound = bound.astype(np.float64)
        bound = np.where(bound == np.copysign(largest, open_side), open_side, bound)
    if np.any(np.isnan(bound) | (bound == -open_side)):
        raise ValueError(f"{side} cannot be NaN or {-open_side}; use None for an open side")

    least, most = dtype_bounds(dtype)
    is_open = bound == open_side
    if is_float(dtype):
        with np.errstate(over="ignore"):
            cast = bound.astype(dtype)
        fits = bool(np.all(np.isfinite(cast) | is_open))
        cast = np.where(cast == np.copysign(most, open_side), open_side, cast) + 0  # no -0.0
    else:
        is_open |= bound == np.asarray(dtype_bounds(asked)[side == "high"])
        whole = np.where(is_open, 0, bound)
        whole = (np.ceil if side == "low" else np.floor)(whole) if is_float(whole.dtype) else whole
        fits = not whole.size or (least <= int(whole.min()) and int(whole.max()) <= most)
        edge = np.asarray(least if side == "low" else most, dtype)
        cast = np.where(is_open, edge, np.asarray(whole if fits else 0).astype(dtype))
    if not fits:
        raise ValueError(
            f"{side} {summary(bound)} is outside {dtype}, which runs from {least} to {most}; "
            "use a wider dtype, or None for an open side"
        )
    return np.asarray(cast, dtype)


def round_outward(
    low: np.ndarray, high: np.ndarray, dtype: DTypeLike
) -> tuple[np.ndarray, np.ndarray]:
    """Float64 bounds as the nearest bounds in a float dtype that hold them."""
    largest = jnp.finfo(dtype).max

    def round_up(bound: np.ndarray) -> np.ndarray:
        cast = np.maximum(bound, -float(largest)).astype(dtype)
        return np.where(cast < bound, np.nextafter(cast, np.asarray(np.inf, dtype)), cast)

    with np.errstate(over="ignore"):
        return -round_up(np.asarray(-low)), round_up(np.asarray(high))


def summary(bound: np.ndarray) -> str:
    """A bound in a few characters: one number, a short list, or its range."""

    def number(x: Any) -> str:
        return f"{float(x):.4g}" if is_float(bound.dtype) else str(int(x))

    if bound.size == 1:
        return number(bound.flat[0])
    if bound.size <= 4:
        return f"[{', '.join(map(number, bound.flat))}]"
    return f"{number(bound.min())}..{number(bound.max())}"
