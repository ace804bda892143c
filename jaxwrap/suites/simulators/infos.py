"""The numbers in a vector env's info."""

import copy
from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxwrap.spaces import Box, Leaf

Path: TypeAlias = tuple[str, ...]
Entries: TypeAlias = dict[Path, np.ndarray]
"""Arrays with a row for each env, which is zero if that env reported nothing."""


def add_exactly(env: Any, batch: dict, own: dict, index: int) -> dict:
    """A vector env's `_add_info`, which by itself loses values in two ways.

    It casts an entry to the type of the first env's, so 0.5 after a 0 becomes 0. And it keeps a
    last observation without copying it, for the reset to write over.
    """
    for name, value in own.items():
        held = batch.get(name)
        if isinstance(held, np.ndarray) and held.dtype.kind in "biu":
            dtype = np.asarray(value).dtype
            if dtype != held.dtype and dtype.kind in "iuf":
                batch[name] = held.astype(np.promote_types(held.dtype, dtype))
    if "final_obs" in own:
        own = own | {"final_obs": copy.deepcopy(own["final_obs"])}
    return env.__class__._add_info(env, batch, own, index)


def entries_of(info: Mapping, num_envs: int, path: Path = ()) -> Entries:
    """The numeric entries, without the masks that Gymnasium puts beside them."""
    found: Entries = {}
    for name, value in info.items():
        if not isinstance(name, str) or (name[:1] == "_" and name[1:] in info):
            continue
        if isinstance(value, dict):
            found |= entries_of(value, num_envs, (*path, name))
        elif isinstance(value, np.ndarray) and value.shape[:1] == (num_envs,):
            array = _stacked(value) if value.dtype.hasobject else value
            if array.dtype.kind in "biuf":
                found[(*path, name)] = array
    return found


def _stacked(objects: np.ndarray) -> np.ndarray:
    """Gymnasium holds NumPy's bools, and lists, as objects."""
    try:
        blank = np.zeros_like(next((x for x in objects if x is not None), None))
        return np.array([blank if x is None else x for x in objects])
    except ValueError:  # ragged
        return objects


def where_ended(ended: np.ndarray, last: Entries, others: Entries) -> Entries:
    """The entries of `last` for the envs that ended, and of `others` for the rest."""
    merged = {}
    for path, example in (others | last).items():
        rows, zero = ended.reshape(-1, *[1] * (example.ndim - 1)), example.dtype.type(0)
        merged[path] = np.where(rows, last.get(path, zero), others.get(path, zero))
    return merged


def leaves_for(examples: list[Entries], declared: Mapping) -> dict[Path, Leaf | None]:
    """A space for each entry that was seen or declared; `None` for those to leave out."""
    arrays: dict[Path, list[np.ndarray]] = {}
    for path, array in (item for example in examples for item in example.items()):
        arrays.setdefault(path, []).append(array)
    leaves: dict[Path, Leaf | None] = {
        path: Box(shape=found[-1].shape[1:], dtype=np.result_type(*found))
        for path, found in arrays.items()
    }
    for keys, leaf in jax.tree.leaves_with_path(declared, is_leaf=lambda x: x is None):
        is_named = keys and all(isinstance(key, jax.tree_util.DictKey) for key in keys)
        if not (is_named and isinstance(leaf, Leaf | None)):
            raise ValueError(f'info must be like {{"score": jw.Box(), "id": None}}, got {declared}')
        path = tuple(key.key for key in keys)
        leaves |= dict.fromkeys(seen for seen in leaves if seen[: len(path)] == path)
        leaves[path] = leaf
    return leaves


def nested(entries: Mapping[Path, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for (*parents, name), value in entries.items():
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = value
    return tree
