"""One set of statistics for all the agents of a stacked field."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxwrap.core.env import TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.spaces import Box
from jaxwrap.spaces.fields import Field
from jaxwrap.spaces.leaves import Leaf


class Pool:
    """How a field's values become samples. Without an axis of agents, each env's is one."""

    def __init__(self, spec: Spec, part: str, field: Field):
        path = f"{part}/{field.path}".rstrip("/")
        found = next((each for each in spec.agent_axes if each.path == path), None)
        self.space, self.axis = field.space, None if found is None else found.axis
        self.is_real = ~found.padding.high if found and found.padding else None
        if self.axis is not None:
            shape = field.space.shape
            self.space = Box(
                shape=shape[: self.axis] + shape[self.axis + 1 :], dtype=self.space.dtype
            )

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


def living(spec: Spec, step: TimeStep) -> jax.Array | None:
    """Which agents of each env count. At an episode's end all do: each is paid, and starts anew."""
    ended = spec.info.get("agent_terminated") if spec.agent_axes else None
    if not isinstance(ended, Leaf) or ended.shape != (len(spec.agents),):
        return None
    return ~step.info["agent_terminated"].astype(bool) | step.done[:, None]
