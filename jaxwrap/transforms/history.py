"""Transforms that remember earlier steps of the episode."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core import options
from jaxwrap.core.env import Action, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Box, Space, batch, flatten, flatten_space, placeholder
from jaxwrap.spaces.fields import ANY, Field, Fields, Kind, resolve
from jaxwrap.spaces.leaves import reshaped
from jaxwrap.spaces.paths import beside
from jaxwrap.spaces.values import coerce
from jaxwrap.transforms.leafwise import leaves_of, with_leaves


@builtin
def frame_stack(size: int = 4, axis: int | None = None, *, fields: Fields = None) -> Transform:
    """Stack the last `size` observations, oldest first, padded with the episode's first.

    They go on a new leading axis, or are joined along `axis`.

    >>> jw.pipe(jw.make("PlanarArm"), jw.frame_stack(4, axis=-1)).spec.observation["camera"]
    Box(0, 255, (64, 64, 12), uint8)
    """
    options.whole("size", size)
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

    def show(frames: tuple[jax.Array, ...]) -> jax.Array:
        # Under vmap, `stack` would put the batch second, and then need a slow transpose.
        return jnp.concatenate([x[None] if axis is None else x for x in frames], axis or 0)

    return _remembering(size - 1, fields, kind, stacked, show)


@builtin
def delay_observation(steps: int, *, fields: Fields = None) -> Transform:
    """Show the observation from `steps` steps ago, and the value nearest zero until there is one.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.delay_observation(2))
    >>> env.reset(key)[1].observation.tolist()
    [0.0, 0.0, 0.0]
    """
    options.whole("steps", steps, least=0)
    return _remembering(steps, fields, ANY, lambda f: f.space, lambda frames: frames[0], blank=True)


def _remembering(
    depth: int, fields: Fields, kind: Kind, outer: Callable, show: Callable, blank: bool = False
) -> Transform:
    """Keep each field's last `depth` values, and show a function of those and the newest."""

    def spec_fn(spec: Spec) -> Spec:
        spaces = ((f.position, outer(f)) for f in resolve(spec.observation, fields, kind))
        return spec.replace(observation=with_leaves(spec.observation, spaces))

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        leaves, kept = leaves_of(spec.observation, step.observation), []
        for index, field in enumerate(resolve(spec.observation, fields, kind)):
            newest = leaves[field.position].astype(field.space.dtype)
            padding = (placeholder(field.space) if blank else newest,) * depth
            frames = (*(padding if memory is None else memory[index]), newest)
            leaves[field.position] = show(frames)
            kept.append(frames[1:])
        observation = jax.tree.unflatten(jax.tree.structure(spec.observation), leaves)
        return tuple(kept), step.replace(observation=observation)

    return Transform(spec_fn, obs_fn)


@builtin
def delay_action(steps: int, *, fields: Fields = None) -> Transform:
    """Play each action `steps` steps late, and the action nearest zero until the first is due.

    >>> delay, spec = jw.delay_action(1), jw.Spec(jw.Box(), jw.Discrete(5))
    >>> memory, _ = delay.obs_fn(spec, key, None, jw.TimeStep(0.0))
    >>> memory, first = delay.act_fn(spec, key, memory, 3)
    >>> memory, second = delay.act_fn(spec, key, memory, 4)
    >>> int(first), int(second)
    (0, 3)
    """
    options.whole("steps", steps, least=0)

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        if memory is None:
            memory = [(placeholder(field.space),) * steps for field in resolve(spec.action, fields)]
        return memory, step

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        action = coerce(spec.action, action, path="action")
        leaves = jax.tree.leaves(action)
        positions = [field.position for field in resolve(spec.action, fields)]
        queues = [(*queue, leaves[position]) for queue, position in zip(memory, positions)]
        due = zip(positions, (queue[0] for queue in queues))
        return [queue[1:] for queue in queues], with_leaves(action, due)

    return Transform(obs_fn=obs_fn, act_fn=act_fn)


@builtin
def sticky_action(probability: float) -> Transform:
    """With this probability, repeat the action last played in place of the agent's.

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
        repeat = has_acted & jax.random.bernoulli(key, float(probability))
        action = coerce(spec.action, action, path="action")
        played = jax.tree.map(lambda old, new: jnp.where(repeat, old, new), last, action)
        return (True, played), played

    return Transform(obs_fn=obs_fn, act_fn=act_fn)


@builtin
def last_action(into: str = "last_action") -> Transform:
    """Add the previous action to the observation; at first, the action nearest zero.

    An observation that is one array becomes `{"observation": ..., "last_action": ...}`.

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

    return Transform(
        lambda spec: spec.replace(observation=beside(spec.observation, into, spec.action)),
        obs_fn,
        act_fn,
    )


@builtin
def time_aware(into: str = "time") -> Transform:
    """Add the number of steps taken in this episode to the observation.

    A lone float vector gets it as its last element. Any other observation gets it as the field
    `into`, for which an array first becomes the field `"observation"`.

    >>> jw.pipe(jw.make("CartPole-v1"), jw.time_aware()).spec.observation.shape
    (5,)
    """

    def with_time(space: Space, value: Any, time: Any, join: Callable) -> Any:
        is_vector = isinstance(space, Box) and space.ndim == 1 and space.is_continuous
        if is_vector and space.dtype.itemsize >= 4:  # half precision stops counting at 2,048
            return join((space, Box(0, dtype=space.dtype)), (value, time))
        return beside(value, into, time)

    def spec_fn(spec: Spec) -> Spec:
        space, time = spec.observation, Box(0, dtype=np.int32)
        return spec.replace(
            observation=with_time(space, space, time, lambda x, _: flatten_space(x))
        )

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Any, step: TimeStep) -> tuple:
        time = count_up(memory)
        observation = coerce(spec.observation, step.observation, path="observation")
        return time, step.replace(
            observation=with_time(spec.observation, observation, time, flatten)
        )

    return Transform(spec_fn, obs_fn)


def count_up(count: jax.Array | None) -> jax.Array:
    """Zero when an episode starts, then one more each step. It stops short of overflow."""
    return jnp.int32(0) if count is None else jnp.minimum(count, 2**31 - 2) + 1
