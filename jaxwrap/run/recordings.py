"""Recorded data as people have it, made into arrays of one length."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.run.transitions import FLAGS, Record
from jaxwrap.spaces import Space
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


def require_fit(path: str, value: Any, dtype: np.dtype) -> None:
    """Refuse integers that would wrap round on their way to a stage that reads them."""
    own = np.dtype(type(value)) if isinstance(value, int | float) else value.dtype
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


def leading_shape(spaces: dict[str, Space], given: Record) -> tuple[int, ...]:
    """The dimensions before a step's, by the first of these spaces whose field was given."""
    for name, space in spaces.items():
        for _, leaf, part in pair_up(space, given[name], name) if name in given else ():
            return np.shape(part)[: max(np.ndim(part) - leaf.ndim, 0)]
    raise ValueError("the data has no observation, action, reward or flag to take its shape from")


def without_columns(spaces: dict[str, Space], given: Record, rank: int) -> Record:
    """Flags and rewards of shape `(T, 1)` as `(T,)`."""

    def is_column(name: str) -> bool:
        shapes = (getattr(x, "shape", None) for x in (spaces[name], given[name]))
        return next(shapes) == () and (next(shapes) or ())[rank:] == (1,)

    names = [name for name in (*FLAGS, "reward") if name in given and is_column(name)]
    return given | {name: given[name][..., 0] for name in names}


def aligned(given: Record, axis: int) -> tuple[Record, bool]:
    """Fields of one length, and whether that took making a last observation the last next one."""
    lengths = {path: np.shape(x)[axis] for path, x in named_leaves(given) if np.ndim(x) > axis}
    if len(set(lengths.values())) < 2:
        return given, False
    least = min(lengths.values())
    is_extra = all(
        n == least + (path.split("/")[0] == "observation") for path, n in lengths.items()
    )
    if not is_extra or "next_observation" in given:
        raise ValueError(
            f"the fields differ in length along axis {axis}: {lengths}. Give each one entry for "
            "every step, or the observation one more; anything else goes in extras"
        )
    for flag in (given[name] for name in FLAGS if name in given):
        if not isinstance(flag, jax.core.Tracer) and np.any(cut(np.asarray(flag), axis, 0, -1)):
            raise ValueError(
                "there is one more observation than steps, but also an end before the last step, "
                "whose final observation is missing; drop the last one, or pass a list of episodes"
            )
    seen = given["observation"]
    pair = {"observation": cut(seen, axis, 0, -1), "next_observation": cut(seen, axis, 1, None)}
    return given | pair, True


def without_last(aside: Aside, axis: int, length: int) -> Aside:
    """`aside`, with the arrays that have one entry more than `length` cut to that."""

    def shortened(x: Any) -> Any:
        return cut(x, axis, 0, length) if np.shape(x)[axis : axis + 1] == (length + 1,) else x

    return {keys: jax.tree.map(shortened, value) for keys, value in aside.items()}


def missing_end(given: Record, lead: tuple[int, ...], axis: int) -> Record:
    """The `done` of a whole episode, unless its own flags say when it ends."""
    if "done" in given or given.keys() >= {"terminated", "truncated"}:
        return {}
    done = np.zeros(lead, bool)
    np.moveaxis(done, axis, 0)[-1:] = True
    for name in given.keys() & set(FLAGS):
        flag = given[name]
        done = (jnp if isinstance(flag, jax.core.Tracer) else np).logical_or(done, flag)
    return {"done": done}


def cut(tree: PyTree, axis: int, start: int, stop: int | None) -> PyTree:
    index = (*[slice(None)] * axis, slice(start, stop))
    return jax.tree.map(lambda x: x[index] if np.ndim(x) > axis else x, tree)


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
