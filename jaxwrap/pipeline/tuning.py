"""The values of a pipeline's tunables, in its state."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from numpy.typing import ArrayLike

from jaxwrap.core.env import State
from jaxwrap.core.errors import blame
from jaxwrap.core.tunable import Tunable, require_known
from jaxwrap.pipeline.state import PipelineState


class Tuned(struct.PyTreeNode):
    """The state of a pipeline's stages, and one value of each tunable for the whole batch."""

    inner: Any
    values: dict[str, jax.Array]
    tunables: tuple[Tunable, ...] = struct.field(pytree_node=False)


def tuned_values(state: PipelineState) -> dict[str, jax.Array]:
    """The values that a state's tunables have now, by name.

    Args:
        state: That of a pipeline with tunables.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.time_limit(jw.tunable("steps", 50)))
    >>> int(jw.tuned_values(env.reset(key)[0])["steps"])
    50
    """
    return state.layers.values if isinstance(state.layers, Tuned) else {}


def tune(state: State, /, **values: ArrayLike) -> State:
    """A state with other values for some of its tunables. It works inside `jit` too.

    Args:
        state: That of a pipeline with tunables.
        **values: The new values, by name.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.time_limit(jw.tunable("steps", 50)))
    >>> state = jw.tune(env.reset(key)[0], steps=1)
    >>> bool(env.step(key, state, [0.0])[1].truncated)
    True
    """
    found: dict[str, Tunable] = {}

    def retuned(node: Any) -> Any:
        if not isinstance(node, Tuned):
            return node
        new = dict(node.values)
        for each in node.tunables:
            found[each.name], old = each, new[each.name]
            if each.name in values:
                lead = old.shape[: old.ndim - each.default.ndim]  # those of a vmap
                # Added to the old value, it keeps that one's device and sharding.
                new[each.name] = jnp.zeros_like(old) + each.fitted(values[each.name], lead)
        return node.replace(inner=everywhere(node.inner), values=new)

    def everywhere(tree: Any) -> Any:
        return jax.tree.map(retuned, tree, is_leaf=lambda node: isinstance(node, Tuned))

    with blame("tune"):
        state = everywhere(state)
        require_known(found, values)
    return state
