"""A running mean and variance that stay accurate in float32 for any number of samples."""

import itertools
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxwrap.spaces import Leaf
from jaxwrap.spaces.bounds import float_for
from jaxwrap.stages.sums import sums, valid_mean

Three = list[jax.Array]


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

    def centred(self, batch: jax.Array, counts: jax.Array | None = None) -> Self:
        """Elements with no samples yet get the mean of these, so that `update` stays accurate."""
        mean = valid_mean(batch.astype(self.mean.dtype), counts)
        return self.replace(mean=jnp.where(self.count == 0, mean, self.mean))

    def update(self, batch: jax.Array, counts: jax.Array | None = None) -> Self:
        """Take in a batch of samples, but for elements that are not finite or do not count."""
        return self._changed(*self._changes(batch, counts))

    def _changes(self, batch: jax.Array, counts: jax.Array | None) -> tuple[Three, jax.Array]:
        """What to add to the count, mean and variance, and what rounding will take from each."""
        added, first, second = sums(batch.astype(self.mean.dtype), self.mean, counts)
        totals = self._totals(added)
        count = jnp.maximum(self.count + added, 1)
        # The true mean is `mean + error`, so the deviations are taken from that.
        error = self.remainder[1]
        first, second = first - added * error, second - error * (2 * first - added * error)
        shift = first / count
        spread = (second - added * totals[2]) / count - shift**2
        # Far from their centre, the first samples' variance is lost in rounding, and none is safer.
        noise = 32 * jnp.finfo(spread.dtype).eps * shift**2
        spread = jnp.where((self.count == 0) & (spread < noise), 0, spread)
        changes = [x + kept for x, kept in zip((added, shift, spread), self.remainder)]
        lost = [change - ((total + change) - total) for total, change in zip(totals, changes)]
        return changes, jnp.stack(jax.lax.optimization_barrier(lost))

    def _totals(self, added: jax.Array) -> Three:
        return [self.count, self.mean, jnp.where((self.count == 0) & (added > 0), 0, self.variance)]

    def _changed(self, changes: Three, lost: jax.Array) -> Self:
        totals = [total + change for total, change in zip(self._totals(changes[0]), changes)]
        # Nothing reads the old totals past the barriers, so a GPU need not copy them first.
        count, mean, variance = jax.lax.optimization_barrier(totals)
        return type(self)(count, mean, variance, lost)

    def scale(self, epsilon: float) -> jax.Array:
        """One over the standard deviation."""
        return jax.lax.rsqrt(jnp.maximum(self.variance, 0) + epsilon)


@jax.custom_jvp
def scaled(x: jax.Array, scale: jax.Array) -> jax.Array:
    """`x * scale`. An `x` that is not finite stays out of the gradient of the shared scale."""
    return x * scale


scaled.defjvps(
    lambda tangent, result, x, scale: tangent * scale,
    lambda tangent, result, x, scale: tangent * jnp.where(jnp.isfinite(x), x, 0),
)


def update_together(parts: Sequence[Moments], batches: Sequence[jax.Array]) -> list[Moments]:
    """Each part's `update`, with one reduction for all."""
    if len(parts) == 1:
        return [parts[0].update(batches[0])]

    def join(*arrays: jax.Array) -> jax.Array:
        lead = arrays[0].shape[: arrays[0].ndim - parts[0].mean.ndim]
        return jnp.concatenate([x.reshape(*lead, p.mean.size) for x, p in zip(arrays, parts)], -1)

    changes, lost = jax.tree.map(join, *parts)._changes(join(*batches), None)
    changes = jax.lax.optimization_barrier(changes), lost  # or each part would compute its own

    def changed(part: Moments, end: int) -> Moments:
        def own(x: jax.Array) -> jax.Array:
            return x[..., end - part.mean.size : end].reshape(x.shape[:-1] + part.mean.shape)

        return part._changed(*jax.tree.map(own, changes))

    return list(map(changed, parts, itertools.accumulate(part.mean.size for part in parts)))
