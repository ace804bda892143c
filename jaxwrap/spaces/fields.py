"""Field selectors: which leaves of a space, and which of their elements, a transform acts on."""

import difflib
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from jaxwrap.spaces.bounds import compact
from jaxwrap.spaces.leaves import Box, Leaf, Space
from jaxwrap.tree import named_leaves

Selector: TypeAlias = str | int | slice | tuple[Any, ...]
"""A path and perhaps a block: `"robot/qpos[0:3]"` or `("robot", "qpos", np.s_[:3])`."""

Fields: TypeAlias = Selector | list[Any] | None
"""A selector, a list of them, or `None` for every field that suits."""


class Kind(NamedTuple):
    """The leaves that a transform can act on."""

    description: str
    suits: Callable[[Leaf], bool]


ANY = Kind("field", lambda leaf: True)
NUMBERS = Kind("Box of numbers", lambda leaf: isinstance(leaf, Box) and leaf.dtype != bool)
FLOATS = Kind("float Box", lambda leaf: leaf.is_continuous)


class Field(NamedTuple):
    """A selected leaf: its place among the leaves, and a mask if only a block is selected."""

    position: int
    path: str
    space: Leaf
    mask: np.ndarray | None = None
    parent: str = ""
    """The path of the leaf or subtree that the selector named."""
    option: Any = None
    """Whatever a transform has worked out for this field."""

    @property
    def selected(self) -> np.ndarray | bool:
        """Which elements are selected, in a form that broadcasts to the leaf."""
        return True if self.mask is None else self.mask


def resolve(space: Space, fields: Fields, kind: Kind = ANY, blocks: bool = False) -> list[Field]:
    """The leaves that `fields` selects, each once and in the space's order."""
    leaves = [Field(i, path, leaf) for i, (path, leaf) in enumerate(named_leaves(space))]
    if fields is None:
        return _suited(leaves, kind, "the space")
    selectors = fields if isinstance(fields, list) else [fields]
    if not selectors:
        raise ValueError("the list of fields is empty; pass None for every field")
    chosen: dict[int, Field] = {}
    for selector in selectors:
        for field in _suited(_match(leaves, selector), kind, repr(selector)):
            if field.mask is not None and not blocks:
                raise ValueError(
                    f"{selector!r} is a block, but this acts on whole arrays; use {field.path!r}"
                )
            old, new = chosen.get(field.position, field).mask, field.mask
            mask = None if old is None or new is None else old | new
            chosen[field.position] = field._replace(mask=mask)
    return [chosen[position] for position in sorted(chosen)]


def has(space: Space, kind: Kind) -> bool:
    return any(map(kind.suits, jax.tree.leaves(space)))


def _suited(fields: list[Field], kind: Kind, source: str) -> list[Field]:
    if suited := [field for field in fields if kind.suits(field.space)]:
        return suited
    found = ", ".join(f"{f.path}: {f.space}" if f.path else repr(f.space) for f in fields[:6])
    raise ValueError(
        f"needs a {kind.description}, but {source} has only {found or 'empty containers'}; "
        "choose other fields, or convert these in an earlier stage"
    )


def _match(leaves: list[Field], selector: Any) -> list[Field]:
    keys, block = _parse(selector)
    # A dot is a separator only if no key has it in its name.
    for separators in ("/", "[/.]"):
        pattern = [part for key in keys for part in re.split(separators, str(key)) if part]
        matches = []
        for leaf in leaves:
            path = [part for part in re.split(separators, leaf.path) if part]
            rest = pattern[len(path) :]
            if len(path) < len(pattern) and not isinstance(selector, str):
                # Whole numbers that go on past a leaf index into its array.
                indices = keys[max(len(keys) - len(rest), 0) :]
                if all(isinstance(key, int) for key in indices) and _agree(path, pattern):
                    matches.append(_with_block(leaf, (*indices, *block), selector))
            elif not rest and _agree(path, pattern):
                if block and len(path) > len(pattern) and isinstance(selector, str):
                    raise ValueError(
                        f"{selector!r} indexes a container; name a leaf such as {leaf.path!r}"
                    )
                below = len("/".join(path[len(pattern) :]))
                parent = leaf.path[: len(leaf.path) - below].rstrip("/.") if below else leaf.path
                matches.append(_with_block(leaf._replace(parent=parent), block, selector))
        if matches:
            return matches
    paths = [leaf.path for leaf in leaves if leaf.path]
    if not paths:
        raise ValueError(f"no field matches {selector!r}: the space has no named fields; omit it")
    near = difflib.get_close_matches("/".join(map(str, keys)), paths, n=8, cutoff=0)
    hint = " (a tuple is one path; put several in a list)" if len(keys) > 1 else ""
    raise ValueError(f"no field matches {selector!r}{hint}; the nearest are {near}")


def _agree(path: list[str], pattern: list[str]) -> bool:
    return all(a == b or ("*" in b and fnmatchcase(a, b)) for a, b in zip(path, pattern))


def _parse(selector: Any) -> tuple[tuple, tuple]:
    """A selector's keys, and the index of its block."""
    if isinstance(selector, str):
        if not (parts := re.fullmatch(r"([^\[\]]*)(?:\[([^\[\]]+)\])?", selector)):
            raise ValueError(f"cannot read {selector!r}; write a field like 'robot/qpos[0:3]'")
        dims = parts[2].split(",") if parts[2] else []
        return (parts[1],), tuple(_parse_dimension(dim, selector) for dim in dims)
    items = selector if isinstance(selector, tuple) else (selector,)
    count = next((i for i, item in enumerate(items) if not isinstance(item, str | int)), len(items))
    block: list = []
    for item in items[count:]:
        for dim in item if isinstance(item, list | tuple) else [item]:
            # gym-jiminy writes a dimension as `()` or as the arguments of a slice.
            is_range = isinstance(dim, list | tuple) and len(dim) <= 3
            block.append(slice(*dim or [None]) if is_range else dim)
    if not all(isinstance(dim, int | slice) or dim is Ellipsis for dim in block):
        raise ValueError(f"cannot read {selector!r}; give keys, then whole numbers and slices")
    return items[:count], tuple(block)


def _parse_dimension(text: str, selector: str) -> Any:
    if text.strip() == "...":
        return Ellipsis
    try:
        if ":" not in text:
            return int(text)
        return slice(*(int(part) if part.strip() else None for part in text.split(":")))
    except (TypeError, ValueError):
        raise ValueError(f"cannot read {text!r} in {selector!r}; write 2, 0:3 or :") from None


def _with_block(field: Field, block: tuple, selector: Any) -> Field:
    if not block:
        return field
    mask = np.zeros(field.space.shape, bool)
    try:
        mask[block] = True
    except (IndexError, OverflowError, TypeError, ValueError):
        mask[...] = False
    if not mask.any():
        raise ValueError(
            f"{selector!r} selects nothing in {field.path or 'the array'}; "
            f"keep the block inside its shape {field.space.shape}"
        )
    return field._replace(mask=compact(mask))
