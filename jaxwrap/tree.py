"""Plumbing for plain nested data. Order is always pytree order."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

__all__ = ["flatten_keys", "merge", "ordered", "ravel", "unflatten_keys"]

PyTree: TypeAlias = Any
"""Nested containers of any kind that JAX knows."""


def path_name(path: jax.tree_util.KeyPath) -> str:
    """A key path written as `"robot/qpos"`."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def named_leaves(tree: PyTree) -> list[tuple[str, Any]]:
    """Each leaf with its path."""
    return [(path_name(path), leaf) for path, leaf in jax.tree.leaves_with_path(tree)]


def merge(trees: Iterable[Mapping], concatenate: bool = False) -> dict:
    """Turn many dicts with the same keys into one dict of lists, or of joined arrays.

    Args:
        trees: The dicts, which may be nested.
        concatenate: Whether to join the values into arrays.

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

    def join(key: object, values: list) -> Any:
        if isinstance(values[0], Mapping):
            return merge(values, concatenate)
        if not concatenate:
            return values
        arrays = [_as_array(value) for value in values]
        arrays = [array if array.ndim else array[None] for array in arrays]
        if any(isinstance(array, jax.Array) for array in arrays):
            return _concatenate([(repr(key), array) for array in arrays])
        joined = np.concatenate(arrays)
        for array in arrays:
            require_exact(repr(key), array, joined.dtype)
        return joined

    container = OrderedDict if isinstance(trees[0], OrderedDict) else dict
    return container((key, join(key, [tree[key] for tree in trees])) for key in trees[0])


def flatten_keys(tree: PyTree) -> OrderedDict[str, Any]:
    """One level of `"a/b"` keys, for data or for a space.

    Args:
        tree: Nested containers.

    >>> dict(jw.tree.flatten_keys({"robot": {"q": 1}, "goal": [2, 3]}))
    {'goal/0': 2, 'goal/1': 3, 'robot/q': 1}
    """
    flat: OrderedDict[str, Any] = OrderedDict()
    for name, leaf in named_leaves(tree):
        if name in flat:
            raise ValueError(f"two fields would both be named {name!r}; rename one of them")
        flat[name] = leaf
    return flat


def unflatten_keys(flat: Mapping[str, Any], like: PyTree = None) -> PyTree:
    """Undo `flatten_keys`: into nested `OrderedDict`s, or into the containers of `like`.

    Args:
        flat: One level of `"a/b"` keys.
        like: A tree with those paths.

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


def ravel(tree: PyTree) -> jax.Array:
    """Every scalar, bool and array of a tree in one vector.

    Args:
        tree: Nested containers. A NumPy integer that the vector's dtype would change is refused.

    >>> jw.tree.ravel({"pose": ([0, 0, 1], [1.0, 0, 0, 0]), "held": True}).tolist()
    [1.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0]
    """
    parts = [(repr(path), _as_array(leaf).ravel()) for path, leaf in named_leaves(tree)]
    parts = [(name, part) for name, part in parts if part.size]
    return _concatenate(parts) if parts else jnp.zeros(0, jnp.float32)


def _as_array(value: Any) -> Any:
    """An array in the value's own width: JAX would narrow what is on the host unchecked."""
    on_device = any(isinstance(x, jax.Array) for x in jax.tree.leaves(value))
    return jnp.asarray(value) if on_device else np.asarray(value)


def _concatenate(parts: list[tuple[str, Any]]) -> jax.Array:
    """Named arrays joined in a dtype that changes none of their integers."""
    for name, part in parts:
        if part.dtype.kind in "OSU":
            raise ValueError(f"{name} holds {part.flat[0]!r}; give numbers of at most 64 bits")
    dtypes = {jax.dtypes.canonicalize_dtype(part.dtype) for _, part in parts}
    dtype = jnp.result_type(*dtypes)
    if len(dtypes) > 1 and jnp.issubdtype(dtype, jnp.floating):
        # JAX would promote an integer and a float16 to float16, which rounds the integer.
        dtype = jnp.promote_types(dtype, jnp.float32)
    for name, part in parts:
        require_exact(name, part, dtype)
    return jnp.concatenate([part.astype(dtype) for _, part in parts])


def require_exact(name: str, value: Any, dtype: np.dtype) -> None:
    """Refuse integers that a cast would change, and traced ones that it could wrap round."""
    array = _as_array(value)
    if array.dtype.kind not in "iu" or array.dtype == dtype or dtype.kind not in "iuf":
        return
    remedy = "keep it apart, cast it yourself, or turn on x64"
    if isinstance(array, jax.core.Tracer):
        if dtype.kind != "f" and not np.can_cast(array.dtype, dtype):
            raise ValueError(f"{name} is {array.dtype}, which {dtype} cannot hold; {remedy}")
        return
    array = np.asarray(array)
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        changed = (cast.astype(array.dtype) != array) | ((cast < 0) != (array < 0))
    if changed.any():
        raise ValueError(f"{name} has {array[changed][0]}, which {dtype} cannot hold; {remedy}")


def ordered(tree: PyTree) -> PyTree:
    """Turn dicts into `OrderedDict`s, so that they flatten in the order they were written.

    Args:
        tree: Nested containers.

    >>> jw.tree.ravel(jw.tree.ordered({"z": 1, "a": 2})).tolist()
    [1, 2]
    """

    def is_dict(node: Any) -> bool:
        return isinstance(node, dict)

    def convert(node: Any) -> Any:
        return OrderedDict((k, ordered(v)) for k, v in node.items()) if is_dict(node) else node

    return jax.tree.map(convert, tree, is_leaf=is_dict)
