"""Plumbing for plain nested data. Order is always pytree order."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

__all__ = ["flatten_keys", "merge", "ordered", "ravel", "unflatten_keys"]


def path_name(path: jax.tree_util.KeyPath) -> str:
    """A key path written as `"robot/qpos"`."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def named_leaves(tree: Any) -> list[tuple[str, Any]]:
    """Each leaf with its path."""
    return [(path_name(path), leaf) for path, leaf in jax.tree.leaves_with_path(tree)]


def merge(trees: Iterable[Mapping], concatenate: bool = False) -> dict:
    """Turn many dicts with the same keys into one dict of lists, or of joined arrays.

    >>> jw.tree.merge([{"x": 1, "arm": {"q": 2}}, {"x": 3, "arm": {"q": 4}}])
    {'x': [1, 3], 'arm': {'q': [2, 4]}}
    """
    trees = list(trees)
    if not trees:
        return {}
    for index, tree in enumerate(trees):
        if not isinstance(tree, Mapping) or set(tree) != set(trees[0]):
            found = list(tree) if isinstance(tree, Mapping) else tree
            raise ValueError(f"merge needs dicts with equal keys, but item {index} has {found!r}")

    def join(values: list) -> Any:
        if isinstance(values[0], Mapping):
            return merge(values, concatenate)
        if not concatenate:
            return values
        xp = jnp if any(isinstance(value, jax.Array) for value in values) else np
        return xp.concatenate([xp.atleast_1d(xp.asarray(value)) for value in values])

    container = OrderedDict if isinstance(trees[0], OrderedDict) else dict
    return container((key, join([tree[key] for tree in trees])) for key in trees[0])


def flatten_keys(tree: Any) -> OrderedDict[str, Any]:
    """One level of `"a/b"` keys, for data or for a space.

    >>> dict(jw.tree.flatten_keys({"robot": {"q": 1}, "goal": [2, 3]}))
    {'goal/0': 2, 'goal/1': 3, 'robot/q': 1}
    """
    flat: OrderedDict[str, Any] = OrderedDict()
    for name, leaf in named_leaves(tree):
        if name in flat:
            raise ValueError(f"two fields would both be named {name!r}; rename one of them")
        flat[name] = leaf
    return flat


def unflatten_keys(flat: Mapping[str, Any], like: Any = None) -> Any:
    """Undo `flatten_keys`: into nested `OrderedDict`s, or into the containers of `like`.

    >>> jw.tree.unflatten_keys({"goal/0": 2, "goal/1": 3}, like={"goal": [0, 0]})
    {'goal': [2, 3]}
    """
    if like is not None:
        names = list(flatten_keys(like))
        if set(names) != set(flat):
            raise ValueError(f"expected the keys {names}, got {list(flat)}")
        return jax.tree.unflatten(jax.tree.structure(like), [flat[name] for name in names])
    if list(flat) == [""]:
        return flat[""]
    nested: OrderedDict[str, Any] = OrderedDict()
    for name, leaf in flat.items():
        *parents, last = name.split("/")
        node = nested
        for depth, parent in enumerate(parents, 1):
            if (prefix := "/".join(parents[:depth])) in flat:
                raise ValueError(f"{prefix!r} is both a value and the parent of {name!r}")
            node = node.setdefault(parent, OrderedDict())
        node[last] = leaf
    return nested


def ravel(tree: Any) -> jax.Array:
    """Every scalar, bool and array of a tree in one vector.

    >>> jw.tree.ravel({"pose": ([0, 0, 1], [1.0, 0, 0, 0]), "held": True}).tolist()
    [1.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0]
    """
    parts = [jnp.ravel(jnp.asarray(leaf)) for leaf in jax.tree.leaves(tree)]
    parts = [part for part in parts if part.size]
    if not parts:
        return jnp.zeros(0, jnp.float32)
    if len({part.dtype for part in parts}) > 1:
        # JAX would promote an integer and a float16 to float16, which rounds the integer.
        parts = [
            p.astype(jnp.promote_types(p.dtype, jnp.float32)) if _is_float(p) else p for p in parts
        ]
    return jnp.concatenate(parts)


def _is_float(array: jax.Array) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def ordered(tree: Any) -> Any:
    """Turn dicts into `OrderedDict`s, so that they flatten in the order they were written.

    >>> jw.tree.ravel(jw.tree.ordered({"z": 1, "a": 2})).tolist()
    [1, 2]
    """

    def is_dict(node: Any) -> bool:
        return isinstance(node, dict)

    def convert(node: Any) -> Any:
        return OrderedDict((k, ordered(v)) for k, v in node.items()) if is_dict(node) else node

    return jax.tree.map(convert, tree, is_leaf=is_dict)
