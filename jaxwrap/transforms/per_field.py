"""Numeric options: one number, one for each element, or either for each field."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxwrap.core import options
from jaxwrap.spaces import Space
from jaxwrap.spaces.bounds import as_numbers
from jaxwrap.spaces.fields import Field, Fields, Kind, resolve

PerField: TypeAlias = ArrayLike | Mapping[Any, ArrayLike] | Sequence[tuple[Fields, ArrayLike]]
"""Numbers, `{field: numbers}`, or a list of such pairs."""


def numbers(name: str, value: ArrayLike) -> Any:
    """An option as floats: NumPy's float64, or a JAX array if it holds a tunable's value."""
    return jnp.asarray(value, float) if options.is_tuned(value) else as_numbers(name, value)


def interval(
    low: ArrayLike | None, high: ArrayLike | None, finite: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The options `low` and `high` as float64, where `None` is an open side."""
    least = numbers("low", -np.inf if low is None else low)
    most = numbers("high", np.inf if high is None else high)
    return (least, most) if options.is_tuned([low, high]) else options.interval(least, most, finite)


def fit_to(field: Field, value: ArrayLike, name: str) -> np.ndarray:
    """An option as float64 in the field's rank, to which it must broadcast."""
    array, shape = numbers(name, value), field.space.shape
    if array.ndim > len(shape) or any(
        a not in (1, b) for a, b in zip(array.shape[::-1], shape[::-1])
    ):
        raise ValueError(
            f"{name} has shape {array.shape}, which does not broadcast to the field's {shape}; "
            "give one number, or pick the field that it fits with fields="
        )
    return array.reshape((1,) * (len(shape) - array.ndim) + array.shape)


def per_field(
    space: Space, option: PerField, fields: Fields, kind: Kind, name: str, combine: np.ufunc
) -> dict[int, Field]:
    """Each field that an option names, with that option's value for every element."""
    chosen: dict[int, Field] = {}
    xp: Any = jnp if options.is_tuned(option) else np
    for selector, value in pairs_of(option, fields):
        for field in resolve(space, selector, kind, blocks=True):
            values = fit_to(field, value, f"the {name} of {field.path or 'the array'}")
            if xp is np and not np.isfinite(values).all():
                raise ValueError(f"{name} must be finite, got {value!r}")
            if field.mask is not None:
                values = xp.where(field.mask, values, combine.identity)
            if field.position in chosen:
                values = getattr(xp, combine.__name__)(values, chosen[field.position].option)
            chosen[field.position] = field._replace(mask=None, option=values)
    return chosen


def pairs_of(option: Any, fields: Fields) -> list[tuple[Fields, ArrayLike]]:
    """An option that is a value, `{field: value}` or a list of such pairs, as pairs."""
    if not names_fields(option):
        return [(fields, option)]
    if fields is not None or not option:
        raise ValueError("give {field: number} with at least one entry, or one number and fields=")
    pairs = option.items() if isinstance(option, Mapping) else option
    # A pair has one path, which JSON and gym-jiminy may write as a list.
    return [(tuple(path) if isinstance(path, list) else path, value) for path, value in pairs]


def names_fields(option: PerField) -> bool:
    if isinstance(option, Mapping):
        return True
    return isinstance(option, list | tuple) and all(map(_is_pair, option))


def _is_pair(item: object) -> bool:
    """Whether this is a path and its value, rather than two rows of an array."""
    if not isinstance(item, list | tuple) or len(item) != 2:
        return False
    if not isinstance(item[0], list):
        return isinstance(item[0], str | tuple | slice | None)
    if options.is_tuned(item):
        return not isinstance(item[1], list)
    try:
        return np.asarray(item).dtype.kind not in "biuf"
    except ValueError:  # the two differ in shape
        return True
