"""Giving each recorded step its next actions, as the chunk that the agent would have chosen."""

from collections.abc import Sequence
from typing import Any, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import Chunk, Stage
from jaxwrap.core.transform import Transform
from jaxwrap.run.reading import Reading
from jaxwrap.run.records import Cast, Untouched, transform_records
from jaxwrap.run.transitions import Record, over
from jaxwrap.run.whole_chunks import links_of, split_at_chunk
from jaxwrap.spaces import infer
from jaxwrap.spaces.sampling import typed_key
from jaxwrap.transforms.chain import chain

VALID = "action_valid"


def through_stages(
    parts: Sequence[Stage],
    spec: Spec,
    given: Record,
    lead: tuple[int, ...],
    key: chex.PRNGKey | None,
    reading: Reading,
    length: jax.Array | None,
) -> tuple[Record, list[Cast]]:
    """`transform_records`, for stages of which one may take chunks. Past `length` is padding."""
    plays_chunks = not all(isinstance(part, Transform) for part in parts)
    looks_ahead = "action" in given and reading.actions == "env"
    if not plays_chunks and not (looks_ahead and any(x.chunk for x in links_of(parts))):
        return transform_records(chain(*parts), spec, given, lead, key, reading)

    inner, stage, outer = split_at_chunk(parts)
    chunk, passes = cast(Chunk, stage.chunk), _Passes(given)
    if "action" in given and not looks_ahead:
        raise ValueError(
            f'{stage} steps the env, so only its recorded actions can be mapped; pass actions="env"'
        )
    keys = [None] * 2 if key is None else jax.random.split(typed_key(key))
    first = passes.run(inner, spec, given, lead, keys[0], reading)
    info = infer(jax.tree.map(lambda x: x[(0,) * len(lead)], given.get("info", {})))
    spec = chunk.spec_fn(inner.spec_fn(spec.replace(info=info)))

    # Episodes end where they were recorded to, whatever the inner stages make of the flags.
    ends, added = _ends(given), {}
    middle = first if ends is None else first | {"done": ends}
    if looks_ahead:
        if ends is None or not lead:
            raise ValueError(
                f"{stage} needs ['done'] and a time axis, to stop at each episode's end; "
                "keep it in the data, or pass a list of whole episodes"
            )
        middle["action"], added[VALID] = _next_actions(
            first["action"],
            jnp.broadcast_to(ends, lead),
            chunk.size,
            reading.time_axis or 0,
            length,
        )
    results = passes.run(outer, spec, middle, lead, keys[1], reading._replace(stride=chunk.execute))
    if (done := results.pop("done", None)) is not None and "done" in given:
        results["done"] = first["done"] if done is ends else jnp.logical_or(first["done"], done)
    if added:
        results["info"] = results.get("info", {}) | added
    return passes.marked(results), passes.casts


class _Passes:
    """Runs transforms one after another, and keeps track of the leaves that were first given."""

    def __init__(self, given: Record):
        self.positions = {id(x): at for at, x in enumerate(jax.tree.leaves(given))}
        self.casts: list[Cast] = []

    def run(self, transform: Transform, spec: Spec, given: Record, *rest: Any) -> Record:
        results, casts = transform_records(transform, spec, given, *rest)
        leaves = jax.tree.leaves(given)
        for each in casts:
            if (position := self.positions.get(id(leaves[each.position]))) is not None:
                self.casts.append(Cast(position, each.dtype))
        return Untouched.filled(results, leaves)

    def marked(self, results: Record) -> Record:
        return jax.tree.map(
            lambda x: Untouched(self.positions[id(x)]) if id(x) in self.positions else x, results
        )


def _ends(given: Record) -> jax.Array | None:
    if "done" in given:
        return given["done"]
    if "terminated" in given and "truncated" in given:
        return jnp.logical_or(given["terminated"], given["truncated"])
    return None


def _next_actions(
    actions: Any, done: jax.Array, size: int, time_axis: int, length: jax.Array | None
) -> tuple[Any, jax.Array]:
    """Each step's next `size` actions, and which are real. The last real one fills the rest."""

    def of_one_env(actions: Any, done: jax.Array) -> tuple[Any, jax.Array]:
        steps = jnp.arange(len(done), dtype=jnp.int32)
        final = jnp.asarray(len(done) if length is None else length, jnp.int32) - 1
        # A window, since a running minimum over all steps is slower, and later ends do not matter.
        ends = jnp.minimum(jnp.where(done, steps, final), final)
        end = jax.lax.reduce_window(
            ends, np.int32(2**31 - 1), jax.lax.min, (size,), (1,), [(0, size - 1)]
        )
        wanted = steps[:, None] + jnp.arange(size, dtype=jnp.int32)[None]
        index = jnp.minimum(wanted, end[:, None])

        def taken(x: jax.Array) -> jax.Array:
            return jnp.take(x, index, 0, mode="clip").reshape(index.shape + x.shape[1:])

        return jax.tree.map(taken, actions), wanted == index

    time, last = time_axis % done.ndim, done.ndim - 1
    moved = jax.tree.map(lambda x: jnp.moveaxis(x, time, last), (actions, done.astype(bool)))
    return jax.tree.map(lambda x: jnp.moveaxis(x, last, time), over(of_one_env, last, *moved))
