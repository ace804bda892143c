"""Replaying a transform with memory along recorded steps.

Most memory holds only the last few steps. After that many passes over all steps at once, each
handing its memory to the next, it is exact. Only what lasts longer, such as a count, needs a loop.
"""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.dependence import Traced
from jaxwrap.core.transformed import Memory, TypedTransform
from jaxwrap.run.transitions import Record, advance, over, step_of

_MOST_PASSES = 16
_WIDE_STEP = 2048
"""With this many numbers in a step, a loop costs nothing beside its work, and stores less."""


def in_order(
    typed: TypedTransform, keys: chex.PRNGKey, records: Record, time_axis: int, stride: int = 1
) -> Record:
    """With a `stride`, the agent at each step last saw and acted that many steps earlier."""
    time, last = time_axis % keys.ndim, keys.ndim - 1
    size = sum(x.size for x in jax.tree.leaves(records))
    run = functools.partial(_replay, typed, size >= _WIDE_STEP * keys.shape[time])

    def replay(keys: chex.PRNGKey, records: Record) -> Record:
        results = run(keys, records)
        if stride == 1:
            return results
        spaced = _interleaved(run, keys, records, stride)
        return results | {
            name: spaced[name] for name in ("observation", "action", "next_observation")
        }

    keys, records = jax.tree.map(lambda x: jnp.moveaxis(x, time, last), (keys, records))
    return jax.tree.map(lambda x: jnp.moveaxis(x, last, time), over(replay, last, keys, records))


def _interleaved(run: Callable, keys: chex.PRNGKey, records: Record, stride: int) -> Record:
    length = len(keys)
    steps = jnp.minimum(jnp.arange(-(-length // stride) * stride), length - 1).reshape(-1, stride)
    ended = jax.lax.reduce_window(
        records["done"], False, jax.lax.max, (stride,), (1,), [(0, stride - 1)]
    )
    lanes = jax.tree.map(lambda x: x[steps], (keys, records | {"done": ended}))
    results = jax.vmap(run, 1, 1)(*lanes)
    return jax.tree.map(lambda x: x.reshape(steps.size, *x.shape[2:])[:length], results)


def _replay(typed: TypedTransform, is_wide: bool, keys: chex.PRNGKey, records: Record) -> Record:
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape[1:], x.dtype), records)
    leaves, containers = jax.tree.flatten(typed.begin(jax.random.key(0), blank["observation"])[0])

    def one_step(inputs: tuple) -> tuple[list, Record]:
        leaves, (last_key, last), (key, record) = inputs
        memory: Memory = jax.tree.unflatten(containers, leaves)
        memory, seen = typed.observe(last_key, memory, step_of(last, record["observation"]))
        memory, observation = typed.begin_if(
            last["done"],
            jax.random.fold_in(key, 2),
            record["observation"],
            (memory, seen.observation),
        )
        memory, out = advance(typed, key, memory, record)
        return jax.tree.leaves(typed.types.fit_state(memory)), out | {"observation": observation}

    first = jax.random.key(0, impl=jax.random.key_impl(keys)), blank
    step = Traced(one_step, (leaves, first, first))
    is_first = jnp.roll(records["done"], 1).at[:1].set(True)
    steps = (_earlier(keys), jax.tree.map(_earlier, records) | {"done": is_first}), (keys, records)

    def loop(keep: Any) -> Any:
        def body(leaves: list, inputs: tuple) -> tuple:
            following, out = step((leaves, *inputs))
            return following, keep(leaves, out)

        return jax.lax.scan(body, leaves, steps)[1]

    passes, lasting = _depth(step, len(leaves))
    stored = sum(x.size for x, lasts in zip(leaves, lasting) if lasts)
    if is_wide or passes > _MOST_PASSES or stored > sum(x.size for x in jax.tree.leaves(blank)):
        return loop(lambda _, out: out)

    known = loop(lambda leaves, _: [x if lasts else None for x, lasts in zip(leaves, lasting)])
    memories = [jax.lax.broadcast(x, keys.shape) for x in leaves]
    for _ in range(passes + 1):
        memories = [x if exact is None else exact for x, exact in zip(memories, known)]
        memories, results = jax.vmap(step)((memories, *steps))
        memories = list(map(_earlier, memories))
    return results


def _depth(step: Traced, count: int) -> tuple[int, list[bool]]:
    """After how many steps only some leaves of the memory still matter, and which those are."""
    matters, others = [True] * count, [False] * (len(step.sources) - count)
    for passes in range(_MOST_PASSES + 1):
        if (earlier := list(step.inputs_behind(matters + others)[:count])) == matters:
            return passes, matters
        matters = earlier
    return _MOST_PASSES + 1, matters


def _earlier(x: jax.Array) -> jax.Array:
    """Each step's value from the step before. The first step starts an episode, and ignores it."""
    # XLA fuses an index into what reads it, where it would store a padded or rolled copy.
    index = jnp.maximum(jnp.arange(len(x)) - 1, 0)
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False) if len(x) else x
