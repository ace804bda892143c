"""The state of a pipeline."""

from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from flax import struct

from jaxwrap.core.saving import register_with_flax

Node = TypeVar("Node")


class _Empty(NamedTuple):
    position: int
    shape: tuple[int, ...]
    dtype: Any
    other_rank: int
    """That of the first array that is not empty, which shows what axes `vmap` has added since."""


class PipelineState(struct.PyTreeNode):
    """The arrays of every stage, marked with the pipeline that they belong to.

    Orbax cannot save an array with no elements, so `layers` has `None` in the place of each.
    """

    layers: Any
    pipeline: str = struct.field(pytree_node=False)
    empties: tuple[_Empty, ...] = struct.field(pytree_node=False, default=())

    @classmethod
    def pack(cls, layers: Any, pipeline: str) -> Self:
        leaves, containers = jax.tree.flatten(layers, is_leaf=_is_none)
        rank = next((x.ndim for x in leaves if x is not None and x.size), 0)
        empties = tuple(
            _Empty(position, x.shape, x.dtype, rank)
            for position, x in enumerate(leaves)
            if x is not None and not x.size
        )
        for empty in empties:
            leaves[empty.position] = None
        return cls(jax.tree.unflatten(containers, leaves), pipeline, empties)

    def unpack(self) -> Any:
        if not self.empties:
            return self.layers
        leaves, containers = jax.tree.flatten(self.layers, is_leaf=_is_none)
        other = next((jnp.shape(x) for x in leaves if x is not None), ())
        for position, shape, dtype, rank in self.empties:
            added = len(other) - rank
            shape = other[:added] + shape if added >= 0 else shape[-added:]
            leaves[position] = jnp.zeros(shape, dtype)
        return jax.tree.unflatten(containers, leaves)


register_with_flax(PipelineState)


def nodes(state: Any, kind: type[Node]) -> list[Node]:
    """The outermost nodes of one type in a state, in pytree order."""
    found: list[Node] = []
    for node in jax.tree.leaves(state, is_leaf=lambda x: isinstance(x, kind | PipelineState)):
        if isinstance(node, kind):
            found.append(node)
        elif isinstance(node, PipelineState):
            found += nodes(node.unpack(), kind)
    return found


def _is_none(node: Any) -> bool:
    return node is None
