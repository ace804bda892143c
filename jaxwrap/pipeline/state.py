"""The state of a pipeline."""

from typing import Any, TypeVar

import jax
from flax import serialization, struct

from jaxwrap.spaces.sampling import is_key

Node = TypeVar("Node")


class PipelineState(struct.PyTreeNode):
    """The arrays of every stage, marked with the pipeline that they belong to."""

    layers: Any
    pipeline: str = struct.field(pytree_node=False)


def nodes(state: Any, kind: type[Node]) -> list[Node]:
    """The outermost nodes of one type in a tree, in pytree order."""
    leaves = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [leaf for leaf in leaves if isinstance(leaf, kind)]


# Flax cannot write typed PRNG keys, which some envs keep in their state.
def _plain(layers: Any) -> Any:
    return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, layers)


def _save(state: PipelineState) -> dict:
    return {"layers": serialization.to_state_dict(_plain(state.layers))}


def _restore(target: PipelineState, saved: dict) -> PipelineState:
    def like(old: Any, new: Any) -> Any:
        return jax.random.wrap_key_data(new, impl=jax.random.key_impl(old)) if is_key(old) else new

    layers = serialization.from_state_dict(_plain(target.layers), saved["layers"])
    return target.replace(layers=jax.tree.map(like, target.layers, layers))


serialization.register_serialization_state(PipelineState, _save, _restore, override=True)
