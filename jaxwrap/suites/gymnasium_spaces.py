"""Gymnasium's spaces, both ways. Either library flattens the result in the same order."""

from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxwrap.spaces import Box, Discrete, Leaf, Space
from jaxwrap.spaces.values import children
from jaxwrap.suites.common import require

if TYPE_CHECKING:
    import gymnasium


def to_gymnasium_space(space: Space) -> "gymnasium.Space":
    """A space in Gymnasium's classes. A named tuple or a dataclass becomes a `Dict`.

    Args:
        space: Any pytree of `Box` and `Discrete`.

    >>> jw.to_gymnasium_space({"gear": jw.Discrete(3, start=-1), "speed": jw.Box(0, 1, (2,))})
    Dict('gear': Discrete(3, start=-1), 'speed': Box(0.0, 1.0, (2,), float32))
    """
    spaces = require("gymnasium.spaces", "gymnasium")

    def convert(leaf: Leaf) -> Any:
        if isinstance(leaf, Discrete):
            kind = spaces.MultiDiscrete if leaf.shape else spaces.Discrete
            return kind(leaf.n, start=leaf.start)
        if leaf.shape and leaf == Box(0, 1, leaf.shape, np.int8):
            return spaces.MultiBinary(leaf.size if leaf.ndim == 1 else leaf.shape)
        dtype = leaf.dtype if leaf.dtype.isbuiltin == 1 else np.float32  # NumPy has no bfloat16
        return spaces.Box(leaf.low.astype(dtype), leaf.high.astype(dtype), leaf.shape, dtype)

    return translate(space, convert, spaces.Dict, spaces.Tuple)


def from_gymnasium_space(space: "gymnasium.Space") -> Space:
    """A Gymnasium space. A `Dict` whose keys are not sorted becomes an `OrderedDict`.

    Args:
        space: Gymnasium's, nested or not.

    >>> from gymnasium import spaces
    >>> jw.from_gymnasium_space(spaces.Tuple([spaces.MultiDiscrete([2, 5]), spaces.MultiBinary(3)]))
    (Discrete([2, 5], (2,)), Box(0, 1, (3,), int8))
    """
    return jax.tree.map(_from_gymnasium_leaf, as_tree(space))


def as_tree(space: "gymnasium.Space") -> Any:
    """A Gymnasium space with plain containers in the place of `Dict` and `Tuple`."""
    spaces = require("gymnasium.spaces", "gymnasium")
    if isinstance(space, spaces.Dict):
        parts = {name: as_tree(part) for name, part in space.items()}
        is_sorted = all(isinstance(name, str) for name in parts) and list(parts) == sorted(parts)
        return parts if is_sorted else OrderedDict(parts)
    return tuple(map(as_tree, space)) if isinstance(space, spaces.Tuple) else space


def _from_gymnasium_leaf(space: Any) -> Leaf:
    spaces = require("gymnasium.spaces", "gymnasium")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        n = space.nvec if space.shape else space.n
        # Each library's default dtype stands for the other's.
        return Discrete(n, None, np.int32 if space.dtype == np.int64 else space.dtype, space.start)
    if isinstance(space, spaces.MultiBinary):
        return Box(0, 1, space.shape, np.int8)
    if isinstance(space, spaces.Box):
        return Box(space.low, space.high, space.shape, space.dtype)
    raise ValueError(
        f"cannot convert a {type(space).__name__}; use Gymnasium's Box, Discrete, MultiDiscrete "
        "and MultiBinary, in a Dict or a Tuple, and drop or encode any other field first"
    )


def translate(space: Space, leaf: Callable, mapping: Callable, sequence: Callable) -> Any:
    """A space in the classes of a library that has a dict and a tuple of spaces."""
    if isinstance(space, Leaf):
        return leaf(space)
    if (named := children(space)) is None:
        raise ValueError(f"{space!r} is not a space; build one from jw.Box and jw.Discrete")
    parts = [translate(part, leaf, mapping, sequence) for part in named.values()]
    if type(space) in (tuple, list):
        return sequence(parts)
    keys = {str(key): key for key in space} if isinstance(space, dict) else {}
    return mapping(OrderedDict(zip((keys.get(name, name) for name in named), parts)))


def to_numpy(space: Any, value: Any) -> Any:
    """A value, or a batch of them, in the containers and dtypes of a Gymnasium space."""
    parts = getattr(space, "spaces", None)
    if parts is None:
        array = np.array(value, space.dtype)  # a copy, since callers may write to it
        return array[()] if hasattr(space, "n") else array
    named = children(value) or {}
    if isinstance(parts, dict):
        return {name: to_numpy(part, named[str(name)]) for name, part in parts.items()}
    return tuple(map(to_numpy, parts, named.values()))


def to_host(tree: Any) -> Any:
    """Every array of a tree as a NumPy copy, or as a NumPy scalar if it has no axes."""
    return jax.tree.map(lambda x: np.array(x)[()], tree)
