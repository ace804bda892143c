"""Taking a nested space or value apart by path, and putting it together again.

A container keeps its type while it keeps its children. Once one is added or removed, a tuple
or dataclass becomes an `OrderedDict`, so that the others keep their paths and their order.
"""

import itertools
import re
from collections import OrderedDict
from collections.abc import Collection, Iterator
from typing import Any

import jax

from jaxwrap.spaces.fields import Fields, resolve
from jaxwrap.spaces.leaves import Space
from jaxwrap.spaces.values import children
from jaxwrap.tree import path_name

_GONE = object()


def locate(space: Space, selector: Fields) -> list[str]:
    """The keys that lead to the one leaf or subtree that a selector names."""
    paths = [path for path, _ in jax.tree.leaves_with_path(space)]
    found = set()
    for field in resolve(space, selector):
        path = paths[field.position]
        depth = next(
            n for n in range(len(path) + 1) if len(path_name(path[:n])) >= len(field.parent)
        )
        found.add(tuple(path_name((key,)) for key in path[:depth]))
    if len(found) > 1:
        raise ValueError(f"{selector!r} matches {sorted(map('/'.join, found))}; name one of them")
    return list(found.pop())


def subtree(tree: Any, keys: list[str]) -> Any:
    for key in keys:
        tree = (children(tree) or {})[key]
    return tree


def prune(tree: Any, positions: Collection[int]) -> Any:
    """A tree with only the leaves at `positions`; an empty dict if there are none."""
    kept = set(positions)

    def visit(node: Any, counter: Iterator[int]) -> Any:
        if (named := children(node)) is None:
            return node if next(counter) in kept else _GONE
        visited = {name: visit(child, counter) for name, child in named.items()}
        left = {name: child for name, child in visited.items() if child is not _GONE}
        return _rebuild(node, left) if left else _GONE

    pruned = visit(tree, itertools.count())
    return {} if pruned is _GONE else pruned


def split_path(path: Fields) -> list[str]:
    keys = re.split("[/.]", path) if isinstance(path, str) else path
    if not isinstance(keys, tuple | list) or not keys or "" in keys:
        raise ValueError(f"{path!r} is not a path; write one like 'robot/qpos'")
    return list(map(str, keys))


def insert(tree: Any, path: Fields, value: Any, overwrite: bool = False) -> Any:
    """A tree with `value` at a path, whose missing parents become dicts."""

    def visit(node: Any, keys: list[str]) -> Any:
        named = children(node)
        if named is None:
            raise ValueError(
                f"cannot put {path!r} inside an array; choose another name, or first nest a bare "
                "observation with map_observation(lambda x: {'x': x})"
            )
        first, *rest = keys
        if not rest and first in named and not overwrite:
            raise ValueError(f"{path!r} exists already; choose another name")
        return _rebuild(node, named | {first: visit(named.get(first, {}), rest) if rest else value})

    return visit(tree, split_path(path))


def _rebuild(node: Any, named: dict[str, Any]) -> Any:
    if node is not None and list(named) == list(children(node) or {}):
        structure = jax.tree.structure(node, is_leaf=lambda child: child is not node)
        return jax.tree.unflatten(structure, named.values())
    return named if type(node) is dict else OrderedDict(named)


def beside(tree: Any, path: Fields, value: Any) -> Any:
    """`insert`, where a bare array first becomes the field `"observation"`."""
    return insert({"observation": tree} if children(tree) is None else tree, path, value)
