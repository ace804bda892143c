"""A loop that finds the flagged lanes of a batch, and overwrites them a chunk at a time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxwrap._compiler.kernel import one_kernel

Arrays = list[jax.Array]


def update_flagged(
    compute: Callable[[Arrays, tuple], Arrays],
    chunk: int,
    as_kernel: bool,
    flag: jax.Array,
    inputs: Arrays,
    old: Arrays,
) -> Arrays:
    """`old`, with `compute(inputs, index)` at each index where `flag` is true."""

    def loop(words: jax.Array, seen: jax.Array, inputs: Arrays, old: Arrays) -> Arrays:
        def next_chunk(carry: tuple) -> tuple:
            first, leaves = carry
            lanes = _nth_set_bit(
                words, seen, first + jnp.arange(chunk, dtype=jnp.int32), not as_kernel
            )
            where = _unravel(lanes, flag.shape)
            new = jax.vmap(compute, (None, 0))(inputs, where)
            if as_kernel:
                leaves = _write_each(leaves, new, where, jnp.minimum(chunk, seen[-1] - first))
            else:
                leaves = [x.at[where].set(y, mode="drop") for x, y in zip(leaves, new)]
            return first + chunk, leaves

        start = jnp.int32(0), old
        return jax.lax.while_loop(lambda carry: carry[0] < seen[-1], next_chunk, start)[1]

    words = _pack(flag.ravel())
    arguments = words, jnp.cumsum(_count(words), dtype=jnp.int32), inputs, old
    return one_kernel(loop, *arguments) if as_kernel else loop(*arguments)


def _unravel(lanes: jax.Array, shape: tuple[int, ...]) -> tuple[jax.Array, ...]:
    index: tuple[jax.Array, ...] = ()
    for size in shape[:0:-1]:
        lanes, index = lanes // size, (lanes % size, *index)
    return lanes, *index


def _write_each(leaves: Arrays, new: Arrays, where: tuple, count: jax.Array) -> Arrays:
    """A scatter of the first `count` rows, spelled out, since a kernel cannot hold one."""

    def write(row: jax.Array, leaves: Arrays) -> Arrays:
        def pick(x: jax.Array) -> jax.Array:
            return jax.lax.dynamic_index_in_dim(x, row, 0, False, allow_negative_indices=False)

        def put(x: jax.Array, y: jax.Array) -> jax.Array:
            start = [*map(pick, where), *[jnp.int32(0)] * (x.ndim - len(where))]
            update = jnp.expand_dims(pick(y), range(len(where)))
            return jax.lax.dynamic_update_slice(x, update, start, allow_negative_indices=False)

        return list(map(put, leaves, new))

    return jax.lax.fori_loop(jnp.int32(0), count, write, leaves)


def _pack(flags: jax.Array) -> jax.Array:
    """Flags as the bits of 32-bit words, so that the search below is 32 times shorter."""
    rows = jnp.pad(flags, (0, -flags.size % 32)).reshape(-1, 32).astype(jnp.uint32)
    return (rows << jnp.arange(32, dtype=jnp.uint32)[None]).sum(1, dtype=jnp.uint32)


def _count(words: jax.Array) -> jax.Array:
    return jax.lax.population_count(words).astype(jnp.int32)


def _nth_set_bit(words: jax.Array, seen: jax.Array, ranks: jax.Array, unroll: bool) -> jax.Array:
    """The position of the set bit of each rank, or one past the end. `seen` counts them up."""
    method = "scan_unrolled" if unroll else "scan"
    index = jnp.searchsorted(seen, ranks, side="right", method=method).astype(jnp.int32)
    word = words.at[index].get(mode="clip")
    rank = ranks - seen.at[index].get(mode="clip") + _count(word)
    bit = jnp.zeros_like(word)
    for width in (16, 8, 4, 2, 1):
        bit += jnp.where(_count(word & ((1 << bit + width) - 1)) <= rank, jnp.uint32(width), 0)
    return index * 32 + bit.astype(jnp.int32)
