"""A running mean and variance that stay accurate in float32 for any number of samples."""

import math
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

    def update(self, batch: jax.Array, counts: jax.Array | None = None) -> Self:
        """Take in a batch of samples, but for elements that are not finite or do not count."""
        batch = batch.astype(self.mean.dtype)
        if counts is None:  # on an accelerator a branch costs more than the passes that it saves
            sums = jax.lax.platform_dependent(batch, cpu=self._sums_if_clean, default=self._sums)
        else:
            sums = self._sums(jnp.where(counts, batch, jnp.nan))
        mean, added, first, second = sums
        variance = jnp.where((self.count == 0) & (added > 0), 0, self.variance)
        count = jnp.maximum(self.count + added, 1)
        # The true mean is `mean + error`, so the deviations are taken from that.
        error = self.remainder[1]
        first, second = first - added * error, second - error * (2 * first - added * error)
        shift = first / count
        spread = (second - added * variance) / count - shift**2

        totals = jnp.stack([self.count, mean, variance])
        changes = jnp.stack([added, shift, spread]) + self.remainder
        updated = totals + changes
        count, mean, variance = updated
        return type(self)(count, mean, variance, changes - (updated - totals))

    def _sums(self, batch: jax.Array) -> tuple[jax.Array, ...]:
        """A centre; then the count, sum and sum of squares of the valid deviations from it."""
        valid = abs(batch) < _LARGEST
        added = valid.sum(0, dtype=batch.dtype)
        # Deviations from a good guess at the mean are small, so their squares sum accurately.
        guess = jnp.where(valid, batch, 0).sum(0) / jnp.maximum(added, 1)
        centre = jnp.where(self.count == 0, guess, self.mean)
        deviation = jnp.where(valid, batch - centre[None], 0)
        return centre, added, deviation.sum(0), (deviation**2).sum(0)

    def _sums_if_clean(self, batch: jax.Array) -> tuple[jax.Array, ...]:
        """`_sums`, in one pass unless this is the first batch or it has a bad value."""
        deviation = batch - self.mean[None]
        sums = (
            self.mean,
            jnp.full_like(self.mean, len(batch)),
            _total(deviation),
            _total(deviation**2),
        )
        clean = jnp.all((self.count > 0) & (sums[-1] < _LARGEST**2))
        return jax.lax.cond(clean, lambda: sums, lambda: self._sums(batch))

    def scale(self, epsilon: float) -> jax.Array:
        """One over the standard deviation."""
        return jax.lax.rsqrt(jnp.maximum(self.variance, 0) + epsilon)


def _total(batch: jax.Array) -> jax.Array:
    """The sum over a batch. Short rows are first joined, since XLA sums long ones far faster."""
    per_device = len(batch) // math.gcd(len(batch), jax.device_count())
    joined = math.gcd(per_device, 32) if 1 < batch[0].size < 32 else 1
    if joined > 1:  # and it would slow down again, were the squaring fused into the sum
        batch = jax.lax.optimization_barrier(batch)
    partial = batch.reshape(len(batch) // joined, joined * batch[0].size).sum(0)
    return partial.reshape(joined, *batch.shape[1:]).sum(0)
