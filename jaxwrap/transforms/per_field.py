"""Options that are one value, or one for each field."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxwrap.spaces import Space
from jaxwrap.spaces.fields import Field, Fields, resolve
from jaxwrap.transforms.leafwise import fit_to


def per_field(
    space: Space, option: Any, fields: Fields, kind: Any, name: str, combine: np.ufunc
) -> dict[int, Field]:
    """Each field that an option names, with that option's value for every element."""
    chosen: dict[int, Field] = {}
    for selector, value in pairs_of(option, fields):
        for field in resolve(space, selector, kind, blocks=True):
            values = fit_to(field, value, f"the {name} of {field.path or 'the array'}")
            if not np.isfinite(values).all():
                raise ValueError(f"{name} must be finite, got {value!r}")
            if field.mask is not None:
                values = np.where(field.mask, values, combine.identity)
            if field.position in chosen:
                values = combine(values, chosen[field.position].option)
            chosen[field.position] = field._replace(mask=None, option=values)
    return chosen


def pairs_of(option: Any, fields: Fields) -> list[tuple[Fields, Any]]:
    """An option that is a value, `{field: value}` or a list of such pairs, as pairs."""
    pairs = list(option.items()) if isinstance(option, Mapping) else option
    is_list = isinstance(pairs, list | tuple) and all(
        isinstance(pair, list | tuple)
        and len(pair) == 2
        and isinstance(pair[0], str | tuple | list | slice | type(None))
        and not _is_numbers(pair[0])
        for pair in pairs
    )
    if not (is_list or isinstance(option, Mapping)):
        return [(fields, option)]
    if fields is not None or not pairs:
        raise ValueError("give {field: number} with at least one entry, or one number and fields=")
    # A pair has one path, which JSON and gym-jiminy may write as a list.
    return [(tuple(path) if isinstance(path, list) else path, value) for path, value in pairs]


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(x, int | float) for x in jax.tree.leaves(value)
    )
