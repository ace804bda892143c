"""The count, sum and sum of squares of a batch's deviations, in one pass."""

import functools
import math
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# Larger values would overflow a sum of squares, so they are left out like infinities.
_LARGEST = 1e15
# A GPU sums up to this many rows in one kernel, and more in two rounds.
_ONE_ROUND = 1024


class Sums(NamedTuple):
    samples: jax.Array
    first: jax.Array
    second: jax.Array


@jax.custom_jvp
def sums(batch: jax.Array, centre: jax.Array, counts: jax.Array | None) -> Sums:
    """Of the elements that count and are finite. A CPU first tries without screening them."""

    def screened() -> Sums:
        return _screened(batch, centre, counts)

    def screened_if_need_be() -> Sums:
        deviation = batch - centre[None]
        plain = Sums(jnp.full_like(centre, len(batch)), _total(deviation), _total(deviation**2))
        return jax.lax.cond(jnp.all(plain.second < _LARGEST**2), lambda: plain, screened)

    if counts is not None:
        return screened()
    return jax.lax.platform_dependent(cpu=screened_if_need_be, default=screened)


@sums.defjvp
def _sums_jvp(primals: tuple, tangents: tuple) -> tuple[Sums, Sums]:
    """A NaN in the first try would reach every gradient, though that try is thrown away."""
    return jax.jvp(functools.partial(_screened, counts=primals[2]), primals[:2], tangents[:2])


def _screened(batch: jax.Array, centre: jax.Array, counts: jax.Array | None) -> Sums:
    valid = _valid(batch, counts)
    deviation = jnp.where(valid, batch - centre[None], 0)
    if len(batch) <= _ONE_ROUND:  # three sums of floats would not fit in one kernel
        count = valid.sum(0, jnp.uint16).astype(batch.dtype)
        return Sums(count, deviation.sum(0), (deviation**2).sum(0))
    rows, terms = math.gcd(len(batch), 128), (valid.astype(batch.dtype), deviation, deviation**2)
    return _add_up(Sums(*(x.reshape(rows, len(x) // rows, *centre.shape).sum(0) for x in terms)))


@jax.custom_jvp  # JAX's own rule fails on a part that has no tangent, as the count has none
def _add_up(partial: Sums) -> Sums:
    """As one reduction, since XLA joins only the sums that read the same array."""
    zeros = jax.tree.map(lambda x: np.zeros((), x.dtype), partial)
    return jax.lax.reduce(partial, zeros, lambda *xs: jax.tree.map(operator.add, *xs), [0])


_add_up.defjvps(lambda tangents, result, partial: Sums(*(x.sum(0) for x in tangents)))


def valid_mean(batch: jax.Array, counts: jax.Array | None) -> jax.Array:
    valid = _valid(batch, counts)
    return jnp.where(valid, batch, 0).sum(0) / jnp.maximum(valid.sum(0, batch.dtype), 1)


def _valid(batch: jax.Array, counts: jax.Array | None) -> jax.Array:
    return abs(batch) < _LARGEST if counts is None else counts & (abs(batch) < _LARGEST)


def _total(batch: jax.Array) -> jax.Array:
    """The sum over a batch. Short rows are first joined, since a CPU sums long ones far faster."""
    per_device = len(batch) // math.gcd(len(batch), jax.device_count())
    joined = math.gcd(per_device, 32) if 1 < batch[0].size < 32 else 1
    if joined > 1:  # and it would slow down again, were the squaring fused into the sum
        batch = jax.lax.optimization_barrier(batch)
    partial = batch.reshape(len(batch) // joined, joined * batch[0].size).sum(0)
    return partial.reshape(joined, *batch.shape[1:]).sum(0)
