"""Transforms that treat each selected leaf by itself, and the `map_*` shortcuts."""

from collections.abc import Callable, Iterable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap._compiler.tracing import abstract
from jaxwrap.core.env import Action, TimeStep
from jaxwrap.core.errors import blame
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Box, Leaf, Space, infer
from jaxwrap.spaces.fields import ANY, Field, Fields, Kind, has, resolve
from jaxwrap.spaces.ranges import round_to
from jaxwrap.spaces.values import coerce, pair_up

Plan = Callable[[Field], tuple[Space, Callable[[jax.Array], Any]]]
"""For one field: the space that the agent sees, and the function that maps its values."""

Choose = Callable[[Space], list[Field]]


def selecting(fields: Fields, kind: Kind, blocks: bool = False, optional: bool = False) -> Choose:
    """A choice of fields. An `optional` one may be empty, unless fields were named."""

    def choose(space: Space) -> list[Field]:
        if optional and fields is None and not has(space, kind):
            return []
        return resolve(space, fields, kind, blocks)

    return choose


def leafwise(part: str, choose: Choose, plan: Plan, **facts: bool) -> Transform:
    """Apply a plan to the chosen fields of the `"observation"`, `"reward"` or `"action"`."""

    def plans(spec: Spec) -> dict[int, tuple[Space, Callable]]:
        return {
            field.position: _plan(field, plan, part == "action")
            for field in choose(getattr(spec, part))
        }

    def spec_fn(spec: Spec) -> Spec:
        spaces = ((position, space) for position, (space, _) in plans(spec).items())
        return spec.replace(**{part: with_leaves(getattr(spec, part), spaces)}, **facts)

    def run(spec: Spec, value: Any) -> Any:
        space = getattr(spec, part)
        leaves = leaves_of(space, value)
        for position, (_, fn) in plans(spec).items():
            leaves[position] = fn(leaves[position])
        return jax.tree.unflatten(jax.tree.structure(space), leaves)

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        return memory, step.replace(**{part: run(spec, getattr(step, part))})

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        return memory, run(spec, action)

    if part == "action":
        return Transform(spec_fn, act_fn=act_fn)
    return Transform(spec_fn, obs_fn)


def leaves_of(space: Space, value: Any) -> list[jax.Array]:
    """A value's arrays, in the order of the space's leaves."""
    return [jnp.asarray(part) for _, _, part in pair_up(space, value)]


def with_leaves(tree: Any, changes: Iterable[tuple[int, Any]]) -> Any:
    """A tree with the leaves at some positions replaced."""
    leaves, structure = jax.tree.flatten(tree)
    for position, leaf in changes:
        leaves[position] = leaf
    return jax.tree.unflatten(structure, leaves)


def fit_to(field: Field, value: Any, name: str) -> np.ndarray:
    """An option as float64 in the field's rank, to which it must broadcast."""
    array, shape = np.asarray(value, np.float64), field.space.shape
    if array.ndim > len(shape) or any(
        a not in (1, b) for a, b in zip(array.shape[::-1], shape[::-1])
    ):
        raise ValueError(
            f"{name} has shape {array.shape}, which does not broadcast to the field's {shape}; "
            "give one number, or pick the field that it fits with fields="
        )
    return array.reshape((1,) * (len(shape) - array.ndim) + array.shape)


def _plan(field: Field, plan: Plan, is_action: bool) -> tuple[Space, Callable]:
    with blame(f"field {field.path!r}" if field.path else ""):
        outer, fn = plan(field)
    if (mask := field.mask) is None:
        return outer, fn
    if not isinstance(outer, Leaf) or outer.shape != field.space.shape:
        raise ValueError(f"a block of {field.path!r} must keep its shape; select the whole field")
    dtype = jnp.promote_types(outer.dtype, field.space.dtype)
    low, high = (
        np.where(mask, new.astype(dtype), old.astype(dtype))
        for new, old in zip(outer.bounds, field.space.bounds)
    )

    def inside_block(x: jax.Array) -> jax.Array:
        mapped = fn(x)
        return jnp.where(mask, mapped, round_to(field.space, x) if is_action else x.astype(dtype))

    return Box(low, high, outer.shape, dtype), inside_block


@builtin
def map_observation(fn: Callable, fields: Fields = None, space: Space = None) -> Transform:
    """Apply `fn` to the whole observation, or to each leaf of `fields`.

    `space` is the space of what `fn` returns. Without it, the bounds are the dtype's.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.map_observation(lambda x: {"cart": x[:2]}))
    >>> env.spec.observation
    {'cart': Box(-inf, inf, (2,), float32)}
    """
    if fields is None:
        return _map_whole("observation", fn, space)

    def plan(field: Field) -> tuple[Space, Callable]:
        return _result_space(fn, field.space) if space is None else space, fn

    return leafwise("observation", selecting(fields, ANY, blocks=True), plan)


@builtin
def map_reward(fn: Callable) -> Transform:
    """Apply `fn` to the reward.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.map_reward(lambda reward: reward / 4))
    >>> float(env.step(key, env.reset(key)[0], 0)[1].reward)
    0.25
    """
    return _map_whole("reward", fn, None)


@builtin
def map_action(fn: Callable, space: Space) -> Transform:
    """Let the agent act in `space`, and give the env `fn(action)`.

    >>> torque = jw.map_action(lambda i: jnp.array([[-2.0], [2.0]])[i], jw.Discrete(2))
    >>> jw.pipe(jw.make("Pendulum-v1"), torque).spec.action
    Discrete(2)
    """

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        return memory, fn(coerce(space, action, path="action"))

    return Transform(lambda spec: spec.replace(action=space), act_fn=act_fn)


def _map_whole(part: str, fn: Callable, space: Space) -> Transform:
    def spec_fn(spec: Spec) -> Spec:
        outer = _result_space(fn, getattr(spec, part)) if space is None else space
        return spec.replace(**{part: outer})

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        value = coerce(getattr(spec, part), getattr(step, part), path=part)
        return memory, step.replace(**{part: fn(value)})

    return Transform(spec_fn, obs_fn)


def _result_space(fn: Callable, space: Space) -> Space:
    return infer(jax.eval_shape(lambda value: fn(value), abstract(space)))
