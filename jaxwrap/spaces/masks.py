"""Action masks: which field of an observation they are, and drawing the actions that they allow."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.spaces.leaves import Discrete, Leaf, Space
from jaxwrap.spaces.sampling import sample
from jaxwrap.spaces.values import pair_up
from jaxwrap.tree import named_leaves

NEWEST = "[-1]"
"""After a mask's path, once for each leading axis of stacked frames."""


def mask_positions(observation: Space, mask: str | None) -> dict[str, int]:
    """Where a mask's leaves are among the observation's, by their paths below the mask."""
    if mask is None:
        return {}
    root = mask.replace(NEWEST, "")
    return {
        path[len(root) + 1 :]: position
        for position, (path, _) in enumerate(named_leaves(observation))
        if f"{path}/".startswith(f"{root}/")
    }


def mask_fits(observation: Space, action: Space, mask: str) -> bool:
    """Whether the field `mask` holds bools that say which of these actions are legal."""
    leaves, actions = jax.tree.leaves(observation), dict(named_leaves(action))
    found = {name: leaves[at] for name, at in mask_positions(observation, mask).items()}
    if not found or any(leaf.dtype != bool for leaf in found.values()):
        return False
    shapes = {name: leaf.shape[mask.count(NEWEST) :] for name, leaf in found.items()}
    if _is_flattened(action, shapes):
        return list(shapes.values()) == [(n,) for n in action.n]
    return all(shape in _mask_shapes(actions.get(name)) for name, shape in shapes.items())


def sample_legal(
    spaces: tuple[Space, Space], mask: str, key: chex.PRNGKey, seen: Any, batch: tuple[int, ...]
) -> Any:
    """A random action that the mask in `seen` allows. `spaces` are the observation and action."""
    observation, action = spaces
    values = [jnp.asarray(part) for _, _, part in pair_up(observation, seen, "observation")]
    newest = (slice(None),) * len(batch) + (-1,) * mask.count(NEWEST)
    masks = {name: values[at][newest] for name, at in mask_positions(observation, mask).items()}
    if _is_flattened(action, masks):
        widest, lead = max(action.n), [(0, 0)] * len(batch)
        rows = [jnp.pad(row, [*lead, (0, widest - row.shape[-1])]) for row in masks.values()]
        masks = {"": jnp.stack(rows, axis=-2)}

    def draw(key: chex.PRNGKey, leaf: Leaf, allowed: jax.Array | None) -> jax.Array:
        if allowed is None or allowed.shape[len(batch) :] == _mask_shapes(leaf)[0]:
            return sample(leaf, key, batch, mask=allowed)
        sizes, flat = allowed.shape[len(batch) :], allowed.reshape(*batch, -1)
        index = jnp.unravel_index(sample(Discrete(flat.shape[-1]), key, batch, mask=flat), sizes)
        chosen = [i.astype(leaf.dtype) + start for i, start in zip(index, leaf.low)]
        return jnp.stack(chosen, axis=-1)

    leaves = named_leaves(action)
    keys = jax.random.split(key, len(leaves))
    drawn = [draw(key, leaf, masks.get(name)) for key, (name, leaf) in zip(keys, leaves)]
    return jax.tree.unflatten(jax.tree.structure(action), drawn)


def _mask_shapes(action: Leaf | None) -> list[tuple[int, ...]]:
    """A flag for each category of each element, or one for each combination of them."""
    if not isinstance(action, Discrete):
        return []
    each = (*action.shape, int(np.max(action.n)))
    return [each, tuple(action.n)] if action.ndim == 1 else [each]


def _is_flattened(action: Space, masks: dict) -> bool:
    """Whether several masked actions have become the elements of one."""
    return isinstance(action, Discrete) and action.ndim == 1 and "" not in masks
