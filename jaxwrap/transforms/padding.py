"""Arrays of unequal shapes as one, padded with zeros."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.spaces import Box, Discrete, Leaf


class Stacking:
    """A new leading axis over some leaves. Those of unequal rank are flattened first."""

    def __init__(self, leaves: Sequence[Leaf]):
        self.leaves = leaves
        same_rank = len({leaf.ndim for leaf in leaves}) == 1
        self.shapes = [leaf.shape if same_rank else (leaf.size,) for leaf in leaves]
        self.shape = tuple(map(max, zip(*self.shapes)))
        self.dtype = jnp.result_type(*(leaf.dtype for leaf in leaves))

    def space(self) -> Leaf:
        """The stack's space, in which padding can only be zero."""
        low, high = (
            self.join([getattr(x, side) for x in self.leaves], np) for side in ("low", "high")
        )
        if all(isinstance(leaf, Discrete) for leaf in self.leaves):
            return Discrete(high.astype(np.int64) - low + 1, dtype=self.dtype, start=low)
        return Box(low, high, dtype=self.dtype)

    def padding(self) -> Box | None:
        """Which elements of the stack are padding, as the `high` of a `Box`, if any are."""
        is_real = self.join([np.ones(leaf.shape) for leaf in self.leaves], np).astype(bool)
        return None if is_real.all() else Box(high=~is_real, dtype=bool)

    def join(self, values: Sequence[Any], xp: Any = jnp) -> Any:
        def padded(value: Any, shape: tuple[int, ...]) -> Any:
            row = xp.asarray(value).astype(self.dtype).reshape(shape)
            widths = [(0, most - size) for most, size in zip(self.shape, shape)]
            return (row if shape == self.shape else xp.pad(row, widths))[None]

        # Under vmap, `stack` would put the batch second, and then need a slow transpose.
        return xp.concatenate(list(map(padded, values, self.shapes)))

    def split(self, stack: jax.Array) -> list[jax.Array]:
        return [
            stack[index, *map(slice, shape)].reshape(leaf.shape).astype(leaf.dtype)
            for index, (leaf, shape) in enumerate(zip(self.leaves, self.shapes))
        ]
