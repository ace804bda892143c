"""A simulator's values as the arrays that a compiled program expects, and its actions back."""

import functools
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxwrap.spaces import Discrete, Leaf, Space, dtype_bounds
from jaxwrap.spaces.bounds import summary
from jaxwrap.spaces.values import label
from jaxwrap.suites.gymnasium_spaces import as_tree, from_gymnasium_space
from jaxwrap.suites.simulators.infos import Entries, Path
from jaxwrap.tree import named_leaves, path_name

_DECLARE = "declare it with info={name: jw.Box(...)}, or leave it out with info={name: None}"


class Slot:
    """The array for one field of a batch. Nothing is broadcast into it, cut off or wrapped."""

    def __init__(self, name: str, leaf: Leaf, num_envs: int, remedy: str):
        self.name, self.remedy = name, remedy
        self.array = np.zeros((num_envs, *leaf.shape), leaf.dtype)
        self._is_exact = leaf.is_discrete

    def write(self, value: Any) -> None:
        value, array = np.asarray(value), self.array
        if value.shape != array.shape:
            raise ValueError(
                f"the simulator's {self.name!r} has shape {value.shape}, "
                f"not {array.shape}; {self.remedy}"
            )
        array[...] = value
        if self._is_exact and value.dtype != array.dtype and (array != value).any():
            is_wide = value.dtype.kind in "iu" and array.dtype.itemsize == 4
            raise ValueError(
                f"the simulator's {self.name!r} is {summary(value[array != value])}, which does "
                f"not fit {array.dtype}{' (64 bits need x64)' * is_wide}; {self.remedy}"
            )


class Frame:
    """The observations and info of a batch, as a flat list of `arrays`."""

    def __init__(self, observation: Space, info: dict[Path, Leaf | None], num_envs: int):
        remedy = "make it match its observation_space"
        self._observation = [
            (
                [key.key if hasattr(key, "key") else key.idx for key in keys[1:]],
                Slot(path_name(keys), leaf, num_envs, remedy),
            )
            for keys, leaf in jax.tree.leaves_with_path({"observation": observation})
        ]
        self._info = {
            path: Slot("/".join(("info", *path)), leaf, num_envs, _DECLARE)
            for path, leaf in info.items()
            if leaf is not None
        }
        self._known = set(info)
        slots = [*(slot for _, slot in self._observation), *self._info.values()]
        self.arrays = [slot.array for slot in slots]

    def write(self, observation: Any, info: Entries) -> None:
        for keys, slot in self._observation:
            slot.write(functools.reduce(operator.getitem, keys, observation))
        for path, slot in self._info.items():
            if path in info:
                slot.write(info[path])
            else:
                slot.array.fill(0)
        if not self._known.issuperset(info):
            self._warn_of(set(info) - self._known)

    def _warn_of(self, paths: set[Path]) -> None:
        left_out = self._known - set(self._info)
        late = [path for path in paths if not any(path[: len(x)] == x for x in left_out)]
        self._known |= paths
        for name in sorted(map("/".join, late)):
            message = f"the simulator's first step had no info {name!r}, so the spec lacks it"
            warnings.warn(f"{message}; {_DECLARE}", stacklevel=1)


class Actions:
    """From the flat arrays of a batch of actions to what a Gymnasium space holds."""

    def __init__(self, space: Any):
        self.space = from_gymnasium_space(space)
        theirs, self._containers = jax.tree.flatten(as_tree(space))
        ours = named_leaves({"action": self.space})
        self._fields = [_ActionField(*named, leaf) for named, leaf in zip(ours, theirs)]

    def convert(self, arrays: Sequence[np.ndarray]) -> Any:
        parts = [field.convert(x) for field, x in zip(self._fields, arrays)]
        return jax.tree.unflatten(self._containers, parts)

    def idle(self, num_envs: int) -> Any:
        """The action nearest zero, for each env."""
        leaves = jax.tree.leaves(self.space)
        zeros = [np.zeros((num_envs, *leaf.shape), leaf.dtype) for leaf in leaves]
        return self.convert([x.clip(leaf.low, leaf.high) for x, leaf in zip(zeros, leaves)])


class _ActionField:
    def __init__(self, name: str, leaf: Leaf, theirs: Any):
        self.name, self.leaf, self.dtype = name, leaf, theirs.dtype
        self.categories = leaf.bounds if isinstance(leaf, Discrete) else None
        is_wider = leaf.is_continuous and dtype_bounds(leaf.dtype) != dtype_bounds(theirs.dtype)
        # A bound that was rounded to 32 bits stands for the simulator's own.
        self.ends = [(leaf.low, theirs.low), (leaf.high, theirs.high)] if is_wider else []
        self.ends = [pair for pair in self.ends if not np.array_equal(*pair)]

    def convert(self, array: np.ndarray) -> np.ndarray:
        if self.categories:  # native code hangs or crashes on any other
            outside = (array < self.categories[0]) | (array > self.categories[1])
            if outside.any():
                raise ValueError(
                    f"{label(self.name)}: {summary(array[outside])} is not an action of "
                    f"{self.leaf}; give values inside env.spec.action"
                )
        result = array.astype(self.dtype)
        for rounded, exact in self.ends:
            result = np.where(array == rounded, exact, result)
        return result
