"""Numeric options: one number, one for each element, or either for each field."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxwrap.core import options
from jaxwrap.spaces import Space
from jaxwrap.spaces.bounds import as_numbers
from jaxwrap.spaces.fields import Field, Fields, Kind, resolve
from jaxwrap.spaces.values import children, label
from jaxwrap.tree import named_leaves

PerField: TypeAlias = ArrayLike | Mapping[Any, Any] | Sequence[tuple[Fields, ArrayLike]]
"""Numbers, `{field: numbers}`, a list of such pairs, or a tree like the space's values."""


def numbers(name: str, value: ArrayLike) -> Any:
    """An option as floats: NumPy's float64, or a JAX array if it holds a tunable's value."""
    return jnp.asarray(value, float) if options.is_tuned(value) else as_numbers(name, value)


def fixed_numbers(name: str, option: PerField) -> list[np.ndarray]:
    """All the numbers in an option that are no tunable's, to check before the space is known."""
    values = [value for _, value in _pairs(option)] if names_fields(option) else option
    return [as_numbers(name, x) for x in jax.tree.leaves(values) if not options.is_tuned(x)]


def interval(
    low: ArrayLike | None, high: ArrayLike | None, finite: bool = False, strict: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The options `low` and `high` as float64, where `None` is an open side.

    Unless `strict`, they may meet, as the quantiles of an element that never varied do.
    """
    least = numbers("low", -np.inf if low is None else low)
    most = numbers("high", np.inf if high is None else high)
    if options.is_tuned([low, high]):
        return least, most
    may_meet = not strict or (np.any(least < most) and not finite)
    if not np.all(least <= most if may_meet else least < most):
        raise ValueError(f"low must be below high, got low={least} and high={most}")
    if finite and not np.all(np.isfinite(least) & np.isfinite(most)):
        raise ValueError(f"low and high must be finite, got low={least} and high={most}")
    return least, most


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
    for field, value in selections(space, option, fields, kind):
        values = fit_to(field, value, f"the {name} of {field.path or 'the array'}")
        if xp is np and not np.isfinite(values).all():
            raise ValueError(f"{name} must be finite, got {value!r} for {label(field.path)}")
        if field.mask is not None:
            values = xp.where(field.mask, values, combine.identity)
        if field.position in chosen:
            values = getattr(xp, combine.__name__)(values, chosen[field.position].option)
        chosen[field.position] = field._replace(mask=None, option=values)
    return chosen


def selections(
    space: Space, option: PerField, fields: Fields, kind: Kind
) -> list[tuple[Field, ArrayLike]]:
    """Each field or block that an option is for, with its numbers."""
    if names_fields(option) and fields is None and not _is_whole_tree(space, option):
        return [(f, x) for name, x in _pairs(option) for f in resolve(space, name, kind, True)]
    value_for = by_field(space, option)
    return [(f, value_for(f)) for f in resolve(space, fields, kind, blocks=True)]


def by_field(space: Space, option: Any) -> Callable[[Field], ArrayLike]:
    """An option's numbers for a field: its entry in a tree, or else the whole option."""
    if not names_fields(option) and not _is_whole_tree(space, option):
        return lambda field: option
    entries = _entries(space, option)

    def entry(field: Field) -> ArrayLike:
        if field.path not in entries:
            raise ValueError(
                f"there are numbers for {list(entries)}, but none for {label(field.path)}; give "
                "one number, or a tree with an entry for each field that fields= selects"
            )
        return entries[field.path]

    return entry


def _is_whole_tree(space: Space, option: Any) -> bool:
    """Whether an option has an entry for every leaf, as the statistics of its values do."""
    shapes = {path: leaf.shape for path, leaf in named_leaves(space)}
    if isinstance(option, Mapping):
        is_plain = all(re.fullmatch(r"[^/.*\[]+", str(key)) for key in option)
        is_plain &= all(isinstance(key, str | int) for key in option)
        return is_plain and _entries(space, option).keys() == shapes.keys()
    if names_fields(option) or children(space) is None:
        return False
    # A tuple or list of numbers is also one array for every field, unless those are all scalars.
    own = {path: np.shape(x) for path, x in _entries(space, option).items()}
    has_arrays = any(isinstance(x, np.ndarray) for x in jax.tree.leaves(option))
    return own == shapes or (has_arrays and own.keys() == shapes.keys())


def _entries(space: Space, option: Any) -> dict[str, Any]:
    """The parts of an option that lie at the paths of the space's leaves."""
    paths = {path for path, _ in named_leaves(space)}
    parents = {path[: slash.start()] for path in paths for slash in re.finditer("/", path)}

    def visit(named: Mapping, prefix: str) -> Iterator[tuple[str, Any]]:
        for name, part in named.items():
            if (path := f"{prefix}{name}") in paths and part is not None:
                yield path, part
            elif path in parents:
                yield from visit(children(part) or {}, f"{path}/")

    return dict(visit(option if isinstance(option, Mapping) else children(option) or {}, ""))


def _pairs(option: Any, above: tuple = ()) -> Iterator[tuple[Fields, ArrayLike]]:
    """`{field: value}`, which may be nested, or a list of such pairs, as pairs."""
    if not option and not above:
        raise ValueError("give {field: number} with at least one entry, or one number and fields=")
    for path, value in option.items() if isinstance(option, Mapping) else option:
        # A pair has one path, which JSON and gym-jiminy may write as a list.
        keys = (*above, *(path if isinstance(path, list | tuple) else [path]))
        if isinstance(value, Mapping):
            yield from _pairs(value, keys)
        elif value is not None:
            is_text = above and all(isinstance(key, str) for key in keys)
            yield (
                "/".join(keys) if is_text else keys if above or type(path) is list else path,
                value,
            )


def is_one_array(option: PerField | None) -> bool:
    """Whether an option is the same for every field, whatever the space."""
    if isinstance(option, list):
        return not names_fields(option) and all(map(np.isscalar, jax.tree.leaves(option)))
    return option is None or (not names_fields(option) and children(option) is None)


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
