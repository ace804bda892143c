"""A running mean and variance that stay accurate in float32 for any number of samples."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxwrap.spaces import Leaf
from jaxwrap.spaces.bounds import float_for

# Larger values would overflow a sum of squares, so they are left out like infinities.
_LARGEST = 1e15


class Moments(struct.PyTreeNode):
    """Each element's sample count, mean and population variance.

    Late in a run, an update is smaller than the rounding error of what it updates. So
    `remainder` holds what rounding took from each of the three, to be added back next time.
    """

    count: jax.Array
    mean: jax.Array
    variance: jax.Array
    remainder: jax.Array

    @classmethod
    def empty(cls, leaf: Leaf) -> Self:
        zeros = jnp.zeros(leaf.shape, float_for(leaf.dtype))
        return cls(zeros, zeros, zeros + 1, jnp.stack([zeros] * 3))

    def update(self, batch: jax.Array) -> Self:
        """Take in a batch of samples, leaving out those that are not finite."""
        batch = batch.astype(self.mean.dtype)
        valid = abs(batch) < _LARGEST
        added = valid.sum(0, dtype=batch.dtype)
        divisor = jnp.maximum(added, 1)
        # Deviations from a first guess at the mean are small, so their squares sum accurately.
        guess = jnp.where(valid, batch, 0).sum(0) / divisor
        deviation = jnp.where(valid, batch - guess[None], 0)
        offset = deviation.sum(0) / divisor
        variance = jnp.maximum((deviation**2).sum(0) / divisor - offset**2, 0)

        weight = added / jnp.maximum(self.count + added, 1)
        shift = (guess - self.mean) + (offset - self.remainder[1])
        spread = variance + (1 - weight) * shift**2 - self.variance
        totals = jnp.stack([self.count, self.mean, self.variance])
        changes = jnp.stack([added, weight * shift, weight * spread]) + self.remainder
        updated = totals + changes
        return type(self)(*updated, remainder=changes - (updated - totals))

    def scale(self, epsilon: float) -> jax.Array:
        """One over the standard deviation."""
        return jax.lax.rsqrt(jnp.maximum(self.variance, 0) + epsilon)
