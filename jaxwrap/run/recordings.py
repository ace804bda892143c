"""Recorded data as people have it, made into arrays that a stage can read."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.run.transitions import Record
from jaxwrap.spaces import Discrete, Space
from jaxwrap.spaces.values import children, pair_up
from jaxwrap.tree import PyTree, named_leaves

Aside = dict[tuple, Any]
"""Entries of nested dicts, by their keys."""


def as_pytree(data: Any) -> PyTree:
    """`data` with a dict for each mapping that JAX does not know, such as an HDF5 group."""

    def opened(leaf: Any) -> Any:
        return as_pytree(dict(leaf)) if isinstance(leaf, Mapping) else leaf

    return jax.tree.map(opened, data)


def is_numeric(array: Any) -> bool:
    is_time = getattr(array.dtype, "kind", None) == "m"  # which NumPy counts as an integer
    return array.dtype == bool or (jnp.issubdtype(array.dtype, jnp.number) and not is_time)


def is_literal(node: Any) -> bool:
    """Whether it is a list that spells out one array of numbers or of text."""
    scalars = int | float | str | bytes | np.generic
    return type(node) is list and all(isinstance(x, scalars) or is_literal(x) for x in node)


def is_nested_like(space: Space, value: Any) -> bool:
    """Whether a value has a space's containers, and an array or a list for each of its leaves."""
    try:
        parts = [part for _, _, part in pair_up(space, as_pytree(value))]
    except ValueError:
        return False
    return all(isinstance(part, list) or children(part) is None for part in parts)


def as_arrays(space: Space | None, value: Any, name: str) -> tuple[PyTree, Aside]:
    """A field as arrays, and the entries of its dicts that no stage can see.

    Those are the ones that its space lacks; or if that is not known, the ones that are no numbers.
    """
    value = as_pytree(value)
    if name == "info" and not isinstance(value, Mapping):
        raise ValueError("info is one dict of arrays; join a list of them with jw.tree.merge")
    if isinstance(value, dict) and space is not None and children(space) is None:
        raise ValueError(
            f"the spec has one array where the data has the fields {list(value)}; "
            "for whole steps, pass jw.Trajectory(observation=..., action=...)"
        )
    if space is None:
        value = jax.tree.map(_array, value, is_leaf=is_literal)
        return _set_aside(value, None) if name == "info" else (value, {})
    if children(value) is None:
        return _array(value), {}
    value, aside = _set_aside(value, space) if "observation" in name else (value, {})
    parts = [_array(part) for _, _, part in pair_up(space, value, name)]
    return jax.tree.unflatten(jax.tree.structure(space), parts), aside


def put_back(result: PyTree, aside: Aside, name: str) -> PyTree:
    """A result with the entries that `as_arrays` set aside, unless a stage took their places."""

    def with_entry(node: PyTree, keys: tuple, value: Any) -> PyTree:
        if not isinstance(node, dict):
            raise ValueError(
                f"{name!r} has {['/'.join(map(str, keys)) for keys in aside]}, which the spec "
                "lacks, and the stages leave no dict to keep them in; move them to info or extras"
            )
        first, *rest = keys
        own = (
            with_entry(node.get(first, {}), tuple(rest), value) if rest else node.get(first, value)
        )
        return node | {first: own}

    for keys, value in aside.items():
        result = with_entry(result, keys, value)
    return result


def require_numbers(given: Record) -> None:
    for path, leaf in named_leaves(given):
        if isinstance(leaf, np.ndarray) and not is_numeric(leaf):
            raise ValueError(
                f"{path!r} holds {leaf.dtype}, not numbers. Convert it, or leave it out of the "
                "spec; for episodes of unequal length, pass a list of jw.Trajectory"
            )


def require_categories(space: Space, actions: Any) -> None:
    """Refuse integers on the host that are not actions of their `Discrete`."""
    for path, leaf, x in pair_up(space, actions, "action"):
        is_whole = isinstance(x, np.ndarray) and x.dtype.kind in "iu"
        if is_whole and isinstance(leaf, Discrete) and x.shape[x.ndim - leaf.ndim :] == leaf.shape:
            low, high = leaf.bounds
            if (outside := x[(x < low) | (x > high)]).size:
                raise ValueError(
                    f"{path!r} holds {outside[0]}, which is no action of {leaf}; recode it, or "
                    "give the spec the data's own categories"
                )


def _require_resolved(path: str, value: np.ndarray) -> None:
    """Refuse floats such as clock times, whose differences float32 would round away."""
    if not value.ndim or not value.size or not max(value.max(), -value.min()) > 2**24:
        return
    with np.errstate(invalid="ignore", over="ignore"):
        error, spread = np.abs(value - value.astype(np.float32)).max(0), np.ptp(value, axis=0)
        if np.any((error > 1) & (spread > 0) & (error > spread / 100)):
            raise ValueError(
                f"{path!r} is too large for the float32 that a stage reads it as to tell its "
                "values apart; subtract its start first, or leave it out of that stage's fields="
            )


def require_fit(path: str, value: Any, dtype: np.dtype) -> None:
    """Refuse numbers that would be lost on their way to a stage that reads them."""
    own = np.dtype(type(value)) if isinstance(value, int | float) else value.dtype
    if isinstance(value, np.ndarray) and own == np.float64 and dtype == np.float32:
        _require_resolved(path, value)
    if isinstance(value, jax.core.Tracer) or own.kind not in "iu":
        return
    if dtype.kind not in "iu":  # it is narrowed before it is converted
        dtype = np.dtype(jax.dtypes.canonicalize_dtype(own))
    if np.can_cast(own, dtype) or not np.size(value):
        return
    limits, array = np.iinfo(dtype), np.asarray(value)
    for extreme in int(array.min()), int(array.max()):
        if not limits.min <= extreme <= limits.max:
            raise ValueError(
                f"{path!r} holds {extreme}, which does not fit the {dtype} that a stage reads it "
                "as; leave it out of that stage's fields=, or convert it first. For 64 bits, "
                "turn on jax_enable_x64"
            )


def _set_aside(value: Any, space: Space | None) -> tuple[Any, Aside]:
    known = None if space is None else children(space)
    if not isinstance(value, dict) or (space is not None and known is None):
        return value, {}
    if known and not known.keys() <= set(map(str, value)):
        return value, {}  # for the error to show all that there is
    kept, aside = value.copy(), {}
    for key, part in value.items():
        if known is None:
            is_seen = isinstance(part, dict) or all(map(_is_for_jax, jax.tree.leaves(part)))
        else:
            is_seen = str(key) in known
        if not is_seen:
            aside[(key,)] = jax.tree.map(_array, kept.pop(key), is_leaf=is_literal)
            continue
        kept[key], inside = _set_aside(part, known and known[str(key)])
        aside |= {(key, *keys): x for keys, x in inside.items()}
    return kept, aside


def _is_for_jax(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | int | float) or (
        hasattr(leaf, "dtype") and is_numeric(leaf)
    )


def _array(part: Any) -> Any:
    """A list, or an array that is still on disk, as NumPy's. What is traced stays as it is."""
    if isinstance(part, jax.Array | np.ndarray | int | float | str | bytes):
        return part
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(part)):
        return jnp.asarray(part)
    try:
        return np.asarray(part)
    except ValueError:  # its rows differ in length
        return np.fromiter(part, object)
