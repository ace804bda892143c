"""`replace_where`: a branch that, under any `vmap`, is computed only for the lanes that take it.

`lax.cond` under `vmap` runs both branches in every lane. This one has its own batching rule,
which gathers the flagged lanes a chunk at a time, computes only those, and scatters them back.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Jaxpr
from jax.interpreters.partial_eval import dce_jaxpr

from jaxwrap.core import cpu, tracing
from jaxwrap.spaces.sampling import is_key

Tree = TypeVar("Tree")
Arrays = list[jax.Array]


class Tuning(NamedTuple):
    """When gathering pays on a platform, in the units of `tracing.cost`."""

    least_work: float
    """With less work than this in the whole batch, a plain `where` is faster."""
    chunk_work: float
    """The work that hides the overhead of one turn of the loop."""


CPU = Tuning(least_work=1e3, chunk_work=3e5)
# A turn of the loop costs an accelerator a round trip to the host. These are estimates.
ACCELERATOR = Tuning(least_work=2e9, chunk_work=2e8)

# On a CPU, the loop around a branch with less work than this is one kernel, with small chunks.
_KERNEL_WORK, _KERNEL_CHUNK = 1e4, 16


def replace_where(flag: jax.Array, fresh: Callable[[], Tree], old: Tree) -> Tree:
    """`fresh()` if `flag` else `old`. Values and gradients equal those of `jnp.where`."""
    structure: Any
    leaves, structure = jax.tree.flatten(old)
    traced = jax.make_jaxpr(lambda: structure.flatten_up_to(fresh()))()
    # Whatever `fresh` closes over becomes an explicit input, which `custom_vmap` needs.
    jaxpr, _ = dce_jaxpr(traced.jaxpr, True)
    branch, inputs = _Branch(jaxpr), list(traced.consts)
    # Effects must happen as written, and draws from other key types depend on the batch.
    odd_keys = any(is_key(x) and jax.random.key_impl(x) != "threefry2x32" for x in inputs)
    choose = branch.select if jaxpr.effects or odd_keys else branch.differentiable()
    return jax.tree.unflatten(structure, choose(flag, inputs, leaves))


class _Branch(NamedTuple):
    """The traced branch, and for each `vmap` around it (outermost first) the inputs it maps."""

    jaxpr: Jaxpr
    levels: tuple[list[bool], ...] = ()

    def compute(self, inputs: Arrays) -> Arrays:
        return jax.core.eval_jaxpr(self.jaxpr, inputs)

    def select(self, flag: jax.Array, inputs: Arrays, old: Arrays) -> Arrays:
        def one_lane(flag: jax.Array, inputs: Arrays, old: Arrays) -> Arrays:
            return [jnp.where(flag, new, kept) for new, kept in zip(self.compute(inputs), old)]

        for mapped in reversed(self.levels):
            one_lane = jax.vmap(one_lane, (0, [0 if m else None for m in mapped], 0))
        return one_lane(flag, inputs, old)

    def differentiable(self) -> Callable[..., Arrays]:
        choose = jax.custom_jvp(self.batchable())
        choose.defjvp(self._tangents, symbolic_zeros=True)
        return choose

    def _tangents(self, primals: tuple, tangents: tuple) -> tuple[Arrays, list]:
        (flag, inputs, old), (_, input_dots, old_dots) = primals, tangents
        values, dots = [*inputs, *old], [*input_dots, *old_dots]
        # Pushing a known zero through the branch could turn it into 0 * inf.
        moving = [i for i, dot in enumerate(dots) if not isinstance(dot, SymbolicZero)]

        def select(*moved: jax.Array) -> Arrays:
            merged = list((dict(enumerate(values)) | dict(zip(moving, moved))).values())
            return self.select(flag, merged[: len(inputs)], merged[len(inputs) :])

        out, out_dots = jax.jvp(select, [values[i] for i in moving], [dots[i] for i in moving])
        if moving and moving[0] < len(inputs):
            return out, out_dots
        return out, [a if isinstance(a, SymbolicZero) else b for a, b in zip(old_dots, out_dots)]

    def batchable(self) -> Callable[..., Arrays]:
        choose = jax.custom_batching.custom_vmap(lambda *args: self._choose(*args))

        @choose.def_vmap
        def add_level(
            size: int, mapped: list, flag: jax.Array, inputs: Arrays, old: Arrays
        ) -> tuple:
            def spread(x: jax.Array, is_mapped: bool) -> jax.Array:
                return x if is_mapped else jax.lax.broadcast(x, (size,))

            flag, old = jax.tree.map(spread, (flag, old), (mapped[0], mapped[2]))
            wider = self._replace(levels=(mapped[1], *self.levels))
            return wider.batchable()(flag, inputs, old), [True] * len(old)

        return choose

    def _choose(self, flag: jax.Array, inputs: Arrays, old: Arrays) -> Arrays:
        if any(jax.typeof(flag).sharding.spec):  # gathering across devices would communicate
            return self.select(flag, inputs, old)
        old = _vary_together(old, [flag, *inputs])
        if not self.levels:
            return jax.lax.cond(flag, self.select, lambda *args: args[2], flag, inputs, old)
        work = max(tracing.cost(self.jaxpr), 1)

        def strategy(tuning: Tuning, on_cpu: bool) -> Callable[..., Arrays]:
            if work * flag.size < tuning.least_work:
                return self.select
            chunk = math.ceil(min(tuning.chunk_work / work, flag.size / 16))
            return functools.partial(self._gather, chunk, on_cpu and work < _KERNEL_WORK)

        return jax.lax.platform_dependent(
            flag, inputs, old, cpu=strategy(CPU, True), default=strategy(ACCELERATOR, False)
        )

    def _gather(
        self, chunk: int, try_kernel: bool, flag: jax.Array, inputs: Arrays, old: Arrays
    ) -> Arrays:
        axes = [[axis for axis, m in enumerate(self.levels) if m[i]] for i in range(len(inputs))]

        @jax.jit
        @functools.partial(jax.vmap, in_axes=(None, 0))
        def compute(inputs: Arrays, lane: jax.Array) -> Arrays:
            index = _unravel(lane, flag.shape)
            own = [tuple(index[axis] for axis in mapped) for mapped in axes]
            return self.compute([x.at[i].get(mode="clip") if i else x for x, i in zip(inputs, own)])

        few = jax.ShapeDtypeStruct((min(chunk, _KERNEL_CHUNK),), jnp.int32)
        as_kernel = try_kernel and cpu.fits_one_kernel(compute.trace(inputs, few).jaxpr.jaxpr)
        chunk = few.size if as_kernel else chunk

        def loop(words: jax.Array, seen: jax.Array, inputs: Arrays, old: Arrays) -> Arrays:
            def next_chunk(carry: tuple) -> tuple:
                first, leaves = carry
                lanes = _nth_set_bit(words, seen, first + jnp.arange(chunk, dtype=jnp.int32))
                new = compute(inputs, lanes)
                if as_kernel:
                    count = jnp.minimum(chunk, seen[-1] - first)
                    return first + chunk, _write_each(
                        leaves, new, _unravel(lanes, flag.shape), count
                    )
                where = _unravel(lanes, flag.shape)  # lanes past the end are dropped
                return first + chunk, [x.at[where].set(y, mode="drop") for x, y in zip(leaves, new)]

            first = cpu.zero_using((inputs, old), seen[-1] < 0) if as_kernel else jnp.int32(0)
            return jax.lax.while_loop(lambda c: c[0] < seen[-1], next_chunk, (first, old))[1]

        words = _pack(flag.ravel())
        arguments = words, jnp.cumsum(_count(words), dtype=jnp.int32), inputs, old
        return cpu.one_kernel(loop, *arguments) if as_kernel else loop(*arguments)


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


def _nth_set_bit(words: jax.Array, seen: jax.Array, ranks: jax.Array) -> jax.Array:
    """The position of the set bit of each rank, or one past the end. `seen` counts them up."""
    index = jnp.searchsorted(seen, ranks, side="right").astype(jnp.int32)
    word = words.at[index].get(mode="clip")
    rank = ranks - seen.at[index].get(mode="clip") + _count(word)
    bit = jnp.zeros_like(word)
    for width in (16, 8, 4, 2, 1):
        bit += jnp.where(_count(word & ((1 << bit + width) - 1)) <= rank, jnp.uint32(width), 0)
    return index * 32 + bit.astype(jnp.int32)


def _vary_together(leaves: Arrays, others: Arrays) -> Arrays:
    """Inside `shard_map`, a loop's carry must already vary over every axis that its result does."""

    def varying(x: Any) -> frozenset:
        return jax.typeof(x).manual_axis_type.varying

    axes = frozenset().union(*map(varying, others))
    missing = [tuple(axes - varying(x)) for x in leaves]
    return [jax.lax.pcast(x, m, to="varying") if m else x for x, m in zip(leaves, missing)]
