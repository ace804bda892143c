"""A scan that an accelerator runs several steps at a time."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxwrap._compiler import tracing

# A longer step gains little from blocks, and takes long to compile several times over.
_MOST_OPERATIONS = 1500
_FEWEST_STEPS = 16


def scan_in_blocks(
    body: Callable, start: Any, inputs: Any, length: int, unroll: int | None
) -> tuple:
    """`lax.scan`. A block of steps shares the launches that count, store and copy.

    `unroll` overrides the choice of a block's size, on every platform.
    """
    body = jax.jit(body)  # so that the count below and each platform's scan share one trace
    scan = functools.partial(jax.lax.scan, body, start, inputs)
    if unroll is not None:
        return scan(unroll=unroll)
    block = next(size for size in (4, 5, 3, 2, 1) if length % size == 0)
    if block == 1 or length < _FEWEST_STEPS:
        return scan()
    traced = jax.make_jaxpr(body)(start, jax.tree.map(lambda x: x[0], inputs))
    operations = sum(1 for _ in tracing.equations(tracing.jaxpr_of(traced)))
    if traced.effects or operations > _MOST_OPERATIONS:
        return scan()
    return jax.lax.platform_dependent(cpu=scan, default=functools.partial(scan, unroll=block))
