"""Transforms that remember earlier steps of the episode."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core import options
from jaxwrap.core.env import Action, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.core.tunable import ranging
from jaxwrap.pipeline.registry import builtin, builtin_with
from jaxwrap.spaces import Box, Space, batch, flatten, flatten_space, placeholder
from jaxwrap.spaces.fields import ANY, Field, Fields, Kind, resolve
from jaxwrap.spaces.leaves import reshaped
from jaxwrap.spaces.limits import MOST_ELEMENTS, MOST_HISTORY, MOST_REMEMBERED, require_at_most
from jaxwrap.spaces.masks import NEWEST
from jaxwrap.spaces.paths import beside
from jaxwrap.spaces.values import coerce, label
from jaxwrap.transforms.agent_facts import with_stacked_frames
from jaxwrap.transforms.leafwise import update_spaces, update_values
from jaxwrap.transforms.mask_fact import is_mask, mask_after, with_observation
from jaxwrap.tree import PyTree


@builtin
def frame_stack(size: int = 4, axis: int | None = None, *, fields: Fields = None) -> Transform:
    """Stack the last `size` observations, oldest first, padded with the episode's first.

    They go on a new leading axis, or are joined along `axis`.

    Args:
        size: How many observations a stack holds.
        axis: An axis to join them along, in the place of a new one.
        fields: What to stack; by default everything.

    >>> jw.pipe(jw.make("PlanarArm"), jw.frame_stack(4, axis=-1)).spec.observation["camera"]
    Box(0, 255, (64, 64, 12), uint8)
    """
    options.whole("size", size, most=MOST_HISTORY)
    kind = ANY
    if axis is not None:
        options.whole("axis", axis, least=-32)
        kind = Kind(f"field with an axis {axis}", lambda leaf: -leaf.ndim <= axis < leaf.ndim)

    def stacked(field: Field) -> Space:
        leaf = field.space
        if axis is None:
            return batch(leaf, size)
        repeats = np.where(np.arange(leaf.ndim) == axis % leaf.ndim, size, 1)
        low, high = (b if b.shape[axis] == 1 else np.tile(b, repeats) for b in leaf.bounds)
        return reshaped(leaf, low, high, (repeats * leaf.shape).tolist())

    def show(field: Field, frames: tuple[jax.Array, ...]) -> jax.Array:
        # Under vmap, `stack` would put the batch second, and then need a slow transpose.
        return jnp.concatenate([x[None] if axis is None else x for x in frames], axis or 0)

    def spec_fn(spec: Spec) -> Spec:
        chosen, mask = remembered(spec.observation, fields, size, kind), spec.action_mask
        if axis is None and any(map(is_mask(spec), chosen)):
            mask = f"{mask}{NEWEST}"
        outer = with_observation(spec, update_spaces(spec.observation, chosen, stacked), mask)
        return with_stacked_frames(spec, outer, chosen, axis, stacked)

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        chosen = remembered(spec.observation, fields, size, kind)
        return slide(spec, memory, step, chosen, lambda _, first: (first,) * (size - 1), show)

    return Transform(spec_fn, obs_fn)


def remembered(space: Space, fields: Fields, steps: int, kind: Kind = ANY) -> list[Field]:
    """The fields to keep for this many steps, if that is within the limits."""
    chosen = resolve(space, fields, kind)
    remedy = "keep fewer steps, or choose fewer or smaller fields"
    require_at_most(MOST_REMEMBERED, steps * len(chosen), "arrays to remember", remedy)
    for field in chosen:
        what = f"elements for {label(field.path)}"
        require_at_most(MOST_ELEMENTS, steps * field.space.size, what, remedy)
    return chosen


def slide(
    spec: Spec, memory: Memory, step: TimeStep, chosen: list[Field], pad: Callable, show: Callable
) -> tuple[Memory, TimeStep]:
    """Show a function of each field's remembered and newest values, then drop the oldest."""
    kept: list[tuple[jax.Array, ...]] = []

    def advance(field: Field, x: jax.Array) -> jax.Array:
        newest = x.astype(field.space.dtype)
        frames = (*(pad(field, newest) if memory is None else memory[len(kept)]), newest)
        kept.append(frames[1:])
        return show(field, frames)

    observation = update_values(spec.observation, step.observation, chosen, advance)
    return tuple(kept), step.replace(observation=observation)


@builtin_with(tunables={"probability": ranging(0, 1)})
def sticky_action(probability: float) -> Transform:
    """With this probability, repeat the action last played in place of the agent's.

    Args:
        probability: That of a repeat, in each step but an episode's first.

    >>> sticky, spec = jw.sticky_action(1.0), jw.Spec(jw.Box(), jw.Discrete(5))
    >>> memory, _ = sticky.obs_fn(spec, key, None, jw.TimeStep(0.0))
    >>> memory, first = sticky.act_fn(spec, key, memory, 3)
    >>> memory, second = sticky.act_fn(spec, key, memory, 4)
    >>> int(first), int(second)
    (3, 3)
    """
    options.fraction("probability", probability)

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        return (False, placeholder(spec.action)) if memory is None else memory, step

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        has_acted, last = memory
        repeat = has_acted & jax.random.bernoulli(key, probability * 1.0)
        action = coerce(spec.action, action, path="action")
        played = jax.tree.map(lambda old, new: jnp.where(repeat, old, new), last, action)
        return (True, played), played

    return Transform(obs_fn=obs_fn, act_fn=act_fn, deployed=Transform())


@builtin
def last_action(into: str = "last_action") -> Transform:
    """Add the previous action to the observation; at first, the action nearest zero.

    An observation that is one array becomes `{"observation": ..., "last_action": ...}`.

    Args:
        into: The new field's path.

    >>> jw.pipe(jw.make("CartPole-v1"), jw.last_action()).spec.observation["last_action"]
    Discrete(2)
    """

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        memory = placeholder(spec.action) if memory is None else memory
        observation = coerce(spec.observation, step.observation, path="observation")
        return memory, step.replace(observation=beside(observation, into, memory))

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        action = coerce(spec.action, action, path="action")
        return action, action

    def spec_fn(spec: Spec) -> Spec:
        return _with_field(spec, into, spec.action)

    return Transform(spec_fn, obs_fn, act_fn, inverse_act_fn=act_fn)


@builtin
def time_aware(into: str = "time") -> Transform:
    """Add the number of steps taken in this episode to the observation.

    A lone float vector gets it as its last element. Any other observation gets it as the field
    `into`, for which an array first becomes the field `"observation"`.

    Args:
        into: The new field's path, where the time is not part of a vector.

    >>> jw.pipe(jw.make("CartPole-v1"), jw.time_aware()).spec.observation.shape
    (5,)
    """

    def joined(space: Space) -> tuple[Box, Box] | None:
        """The two parts of the vector, if the time is to be its last element."""
        is_vector = isinstance(space, Box) and space.ndim == 1 and space.is_continuous
        if is_vector and space.dtype.itemsize >= 4:  # half precision stops counting at 2,048
            return space, Box(0, dtype=space.dtype)
        return None

    def spec_fn(spec: Spec) -> Spec:
        if parts := joined(spec.observation):
            return spec.replace(observation=flatten_space(parts))
        return _with_field(spec, into, Box(0, dtype=np.int32))

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        time, parts = count_up(memory), joined(spec.observation)
        seen = coerce(spec.observation, step.observation, path="observation")
        seen = flatten(parts, (seen, time)) if parts else beside(seen, into, time)
        return time, step.replace(observation=seen)

    return Transform(spec_fn, obs_fn)


def _with_field(spec: Spec, into: str, space: Space) -> Spec:
    def add(observation: PyTree) -> PyTree:
        return beside(observation, into, space)

    return with_observation(spec, add(spec.observation), mask_after(spec, add))


def count_up(count: jax.Array | None) -> jax.Array:
    """Zero when an episode starts, then one more each step. It stops short of overflow."""
    return jnp.int32(0) if count is None else jnp.minimum(count, 2**31 - 2) + 1
