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

from jaxwrap._compiler import hints, kernel, tracing
from jaxwrap._compiler.gather import Arrays, update_flagged
from jaxwrap._compiler.varying import vary_together

Tree = TypeVar("Tree")


class Tuning(NamedTuple):
    """When gathering pays on a platform, in the units of `tracing.cost`."""

    least_work: float
    """With less work than this in the whole batch, a plain `where` is faster."""
    chunk_work: float
    """The work that hides the overhead of one turn of the loop."""


CPU = Tuning(least_work=3e5, chunk_work=3e5)

# In seconds, these two are assumed. The rate is an H100's peak of integer operations.
_LAUNCH, _ROUND_TRIP, _WORK_A_SECOND = 3e-6, 15e-6, 1.7e13
# As compiled for that card, a turn of the loop has some twenty launches and one round trip.
_TURN = (20 * _LAUNCH + _ROUND_TRIP) * _WORK_A_SECOND
# One more trip ends the loop. A chunk may be a quarter of the batch, and so spare only the rest.
ACCELERATOR = Tuning((_TURN + _ROUND_TRIP * _WORK_A_SECOND) / 0.75, chunk_work=_TURN)

# On a CPU, the loop around a branch with little work is one kernel. Its turns cost next to
# nothing, so it pays for a far smaller batch, and in small chunks.
_KERNEL_WORK, _KERNEL_GAIN, _KERNEL_CHUNK = 1e4, 300, 16


def replace_where(flag: jax.Array, fresh: Callable[[], Tree], old: Tree) -> Tree:
    """`fresh()` if `flag` else `old`. Values and gradients equal those of `jnp.where`."""
    structure: Any
    leaves, structure = jax.tree.flatten(old)
    traced = jax.make_jaxpr(lambda: structure.flatten_up_to(fresh()))()
    # Whatever `fresh` closes over becomes an explicit input, which `custom_vmap` needs.
    jaxpr, _ = dce_jaxpr(tracing.without_constants(traced), True, instantiate=True)
    branch, inputs = _Branch(jaxpr), list(traced.consts)
    choose = branch.select if _needs_every_lane(jaxpr) else branch.differentiable()
    return jax.tree.unflatten(structure, choose(flag, inputs, leaves))


def _needs_every_lane(jaxpr: Jaxpr) -> bool:
    """Whether the branch must be left to JAX's own `vmap`.

    Effects must happen as written, and draws other than threefry's depend on the batch. The
    tangent of a `custom_vjp` cannot be batched, as the rule of `differentiable` would be.
    """
    return bool(jaxpr.effects) or any(
        equation.primitive.name.startswith(("rng_", "custom_vjp"))
        or any(map(tracing.is_other_key, equation.invars))
        for equation, _ in tracing.equations(jaxpr)
    )


class _Branch(NamedTuple):
    """The traced branch, and for each `vmap` around it (outermost first) the inputs it maps."""

    jaxpr: Jaxpr
    levels: tuple[list[bool], ...] = ()

    def compute(self, inputs: Arrays) -> Arrays:
        return tracing.run(self.jaxpr, inputs)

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
        if jax.export.is_symbolic_dim(flag.size):  # the size of a chunk depends on it
            return self.select(flag, inputs, old)
        old = vary_together(old, [flag, *inputs])
        if not self.levels:
            return jax.lax.cond(flag, self.select, lambda *args: args[2], flag, inputs, old)
        on_cpu, elsewhere = self._strategy(flag.size, True), self._strategy(flag.size, False)
        return jax.lax.platform_dependent(flag, inputs, old, cpu=on_cpu, default=elsewhere)

    def _strategy(self, lanes: int, on_cpu: bool) -> Callable[..., Arrays]:
        tuning, work = CPU if on_cpu else ACCELERATOR, max(tracing.cost(self.jaxpr), 1)
        as_kernel = on_cpu and work < _KERNEL_WORK and _suits_one_kernel(self.jaxpr)
        if work * lanes < tuning.least_work / (_KERNEL_GAIN if as_kernel else 1):
            return self.select
        most = min(lanes / 16, _KERNEL_CHUNK) if as_kernel else lanes / 4
        chunk = math.ceil(min(tuning.chunk_work / work, most))
        return functools.partial(update_flagged, self._compute_lane, chunk, as_kernel)

    def _compute_lane(self, inputs: Arrays, index: tuple[jax.Array, ...]) -> Arrays:
        def own(position: int, x: jax.Array) -> jax.Array:
            at = tuple(i for i, mapped in zip(index, self.levels) if mapped[position])
            return x.at[at].get(mode="clip") if at else x

        return self.compute([own(*item) for item in enumerate(inputs)])


def _suits_one_kernel(jaxpr: Jaxpr) -> bool:
    on_one_device = jax.device_count() == 1 or jax.sharding.get_abstract_mesh().are_all_axes_manual
    return hints.are_on() and on_one_device and kernel.can_hold(jaxpr)
