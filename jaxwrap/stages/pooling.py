"""One set of statistics for all the agents of a stacked field."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core.env import Observation
from jaxwrap.core.spec import Spec
from jaxwrap.spaces import Box
from jaxwrap.spaces.fields import Field
from jaxwrap.tree import named_leaves


class Pool:
    """How a field's values become samples. Without an axis of agents, each env's is one."""

    def __init__(self, spec: Spec, part: str, field: Field):
        self.space, self.is_real = field.space, None
        self.axis = dict(spec.agent_axes).get(f"{part}/{field.path}".rstrip("/"))
        if self.axis is not None:
            shape, (low, high) = field.space.shape, field.space.bounds
            self.space = Box(
                shape=shape[: self.axis] + shape[self.axis + 1 :], dtype=self.space.dtype
            )
            is_real = (low != 0) | (high != 0)  # padding can only be zero
            self.is_real = None if is_real.all() else is_real

    def samples(self, batch: jax.Array, alive: jax.Array | None) -> tuple[jax.Array, Any]:
        """The samples in a batch, and which of their elements count, or `None` if all do."""
        if self.axis is None:
            return batch, None
        counts = jnp.ones(batch.shape, bool) if self.is_real is None else self.is_real[None]
        if alive is not None:
            others = [axis for axis in range(1, batch.ndim) if axis != self.axis + 1]
            counts = counts & jnp.expand_dims(alive, others)
        batch, counts = (
            jnp.moveaxis(x, self.axis + 1, 1).reshape(-1, *self.space.shape)
            for x in (batch, jnp.broadcast_to(counts, batch.shape))
        )
        return batch, counts

    def spread(self, statistic: jax.Array) -> jax.Array:
        """A statistic in a shape that broadcasts to the field's."""
        return statistic if self.axis is None else jnp.expand_dims(statistic, self.axis)

    def unpadded(self, value: Any, xp: Any = jnp) -> Any:
        """A value with zero in the place of its padding."""
        return value if self.is_real is None else xp.where(self.is_real, value, 0)


def living(spec: Spec, observation: Observation) -> jax.Array | None:
    """Which agents of each env are alive, if the observation still says so."""
    axis = dict(spec.agent_axes).get(f"observation/{spec.alive}")
    if axis is None:
        return None
    # Any axes before the agents' are stacked frames, of which the last is the newest.
    return dict(named_leaves(observation))[str(spec.alive)][:, *(-1,) * axis].astype(np.bool_)
