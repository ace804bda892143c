"""Running a transform over records: each by itself, or in order if it remembers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxwrap.core.transformed import TypedTransform
from jaxwrap.run import transitions
from jaxwrap.run.in_order import in_order
from jaxwrap.run.transitions import Record


class Reading(NamedTuple):
    """How to read the recorded fields."""

    time_axis: int | None = None
    """The only axis along which steps are in order."""
    actions: str | None = None
    """Whose they are: the `"env"`'s or the `"agent"`'s."""
    stride: int = 1
    """The recorded steps in one of the agent's."""


def _keys(key: chex.PRNGKey, lead: tuple[int, ...], time_axis: int) -> chex.PRNGKey:
    """A key for each record, which more steps at the end would not change."""
    others = list(lead)
    time = [others.pop(time_axis)] if lead else []
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(math.prod(lead), dtype="uint32"))
    return jnp.moveaxis(keys.reshape(*time, *others), 0, time_axis) if lead else keys[0]


def mapped(
    typed: TypedTransform, lead: tuple[int, ...], reading: Reading, has_observation: bool
) -> Callable[[Record], Record]:
    """The transform as a function of every field, and of `"key"`."""
    time_axis, looks_back = reading.time_axis, has_observation and transitions.looks_back(typed)
    needs_order = looks_back or (typed.has_memory and not transitions.forgets(typed))
    if looks_back and reading.stride > 1:
        raise ValueError("a stage shows a chunk's reward or info; put it before chunk_action")
    if needs_order and (time_axis is None or not lead):
        raise ValueError(
            "a transform with memory needs steps in order; pass "
            "jw.Trajectory(observation=..., done=...), time first"
        )
    if needs_order and typed.reads_first_info():
        raise ValueError("a trajectory does not record the first info of an episode; run this live")

    def results(inputs: Record) -> Record:
        records = dict(inputs)
        keys = _keys(records.pop("key"), lead, time_axis or 0)
        if needs_order:
            return in_order(typed, keys, records, time_axis or 0, reading.stride)
        return transitions.each_alone(typed, keys, records)

    return results
