"""Checks of the options that factories take."""

import numbers
from typing import Any, TypeAlias, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core.tunable import Tunable

Count: TypeAlias = int | Tunable
"""A whole number, or a `tunable` that stands for one."""

Latency: TypeAlias = int | tuple[int, int]
"""A number of steps, or the least and the most of them."""


def whole(name: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> int:
    """A count, which may be a NumPy or JAX scalar."""
    if isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
        value = value if value.ndim else value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}")
    if int(value) > most:
        raise ValueError(f"{name} can be at most {most:,}, got {value:,}; use a smaller number")
    return int(value)


def fraction(name: str, value: Any) -> None:
    if is_tuned(value) and not value.shape:
        return
    if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{name} must be a number from 0 to 1, got {value!r}")


def one_flag(name: str, value: Any) -> jax.Array:
    """What a user's predicate returned, which must be one bool."""
    if jnp.shape(value):
        raise ValueError(f"{name} must return one bool, got shape {jnp.shape(value)}; add .any()")
    return jnp.asarray(value).astype(bool)


def count(name: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> None:
    """A whole number that sets no shape, and so may be a tunable's value."""
    if not is_tuned(value):
        whole(name, value, least, most)
    elif value.shape or value.dtype.kind not in "iu":
        raise ValueError(f"{name} must be one whole number, so give its tunable such a default")


def is_tuned(option: Any) -> TypeGuard[jax.Array]:
    """Whether an option holds a tunable's value. A factory gets any other array as NumPy's."""
    parts = option.values() if isinstance(option, dict) else option
    if isinstance(option, dict | list | tuple):
        return any(map(is_tuned, parts))
    return isinstance(option, jax.Array)
