"""Transforms that treat each selected leaf by itself."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core.env import Action, TimeStep
from jaxwrap.core.errors import blame
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.spaces import Box, Leaf, Space
from jaxwrap.spaces.fields import Field, Fields, Kind, has, resolve
from jaxwrap.spaces.rounding import round_to
from jaxwrap.spaces.values import pair_up, to_device
from jaxwrap.transforms.mask_fact import after_changing
from jaxwrap.transforms.per_field import by_field, fit_to, interval, is_one_array
from jaxwrap.tree import PyTree, named_leaves

Plan = Callable[[Field], tuple[Space, Callable[[jax.Array], Any]]]
"""For one field: the space that the agent sees, and the function that maps its values.

The space is `None` if it depends on a tunable's value.
"""

Undo = Callable[[Field, jax.Array], jax.Array]
"""For one field of the action: from the env's value to the agent's."""

Choose = Callable[[Spec, str], list[Field]]
"""The fields to act on, in the spec's `"observation"`, `"reward"` or `"action"`."""


def selecting(fields: Fields, kind: Kind, blocks: bool = False, optional: bool = False) -> Choose:
    """A choice of fields. An `optional` one may be empty, unless fields were named."""

    def choose(spec: Spec, part: str) -> list[Field]:
        if optional and fields is None and not has(spec.spaces[part], kind):
            return []
        return resolve(spec.spaces[part], fields, kind, blocks)

    return choose


def leafwise(
    part: str, choose: Choose, plan: Plan, undo: Undo | None = None, **facts: bool
) -> Transform:
    """Apply a plan to the chosen fields of the `"observation"`, `"reward"` or `"action"`."""

    def planned(field: Field) -> tuple[Space, Callable]:
        return _plan(field, plan, part == "action")

    def outer(field: Field) -> Space:
        if (space := planned(field)[0]) is None:
            raise ValueError(f"the bounds of the {part} depend on it")
        return space

    def spec_fn(spec: Spec) -> Spec:
        chosen = choose(spec, part)
        space = update_spaces(spec.spaces[part], chosen, outer)
        spec = after_changing(spec, chosen) if part == "observation" else spec
        return spec.replace(**{part: space}, **facts)

    def run(spec: Spec, value: PyTree) -> PyTree:
        chosen = choose(spec, part)
        return update_values(spec.spaces[part], value, chosen, lambda f, x: planned(f)[1](x))

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        return memory, step.replace(**{part: run(spec, getattr(step, part))})

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        return memory, run(spec, action)

    def undone(field: Field, x: jax.Array) -> jax.Array:
        mapped = cast(Undo, undo)(field, x)
        return mapped if field.mask is None else jnp.where(field.mask, mapped, x)

    def inverse_act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        return memory, update_values(spec.action, action, choose(spec, part), undone)

    if part == "action":
        return Transform(spec_fn, act_fn=act_fn, inverse_act_fn=undo and inverse_act_fn)
    return Transform(spec_fn, obs_fn)


def update_spaces(space: Space, chosen: Iterable[Field], change: Callable[[Field], Space]) -> Space:
    """A space with `change(field)` in place of each chosen leaf."""
    return with_leaves(space, ((field.position, change(field)) for field in chosen))


def update_values(
    space: Space, value: PyTree, chosen: Iterable[Field], change: Callable[[Field, jax.Array], Any]
) -> PyTree:
    """A value in the space's containers, with `change(field, array)` for each chosen array."""
    leaves = leaves_of(space, value)
    for field in chosen:
        leaves[field.position] = change(field, leaves[field.position])
    return jax.tree.unflatten(jax.tree.structure(space), leaves)


def leaves_of(space: Space, value: PyTree) -> list[jax.Array]:
    """A value's arrays, in the order of the space's leaves."""
    return [to_device(*found) for found in pair_up(space, value)]


def with_leaves(tree: PyTree, changes: Iterable[tuple[int, Any]]) -> PyTree:
    """A tree with the leaves at some positions replaced."""
    leaves, structure = jax.tree.flatten(tree)
    for position, leaf in changes:
        leaves[position] = leaf
    return jax.tree.unflatten(structure, leaves)


def _blame_field(field: Field) -> contextlib.AbstractContextManager:
    return blame(f"field {field.path!r}") if field.path else contextlib.nullcontext()


def _plan(field: Field, plan: Plan, is_action: bool) -> tuple[Space, Callable]:
    with _blame_field(field):
        outer, fn = plan(field)
    if (mask := field.mask) is None:
        return outer, fn

    def inside_block(x: jax.Array) -> jax.Array:
        mapped = fn(x)
        kept = round_to(field.space, x) if is_action else x.astype(jnp.result_type(mapped, x))
        return jnp.where(mask, mapped, kept)

    if outer is None:
        return outer, inside_block
    if not isinstance(outer, Leaf) or outer.shape != field.space.shape:
        raise ValueError(f"a block of {field.path!r} must keep its shape; select the whole field")
    dtype = jnp.promote_types(outer.dtype, field.space.dtype)
    low, high = (
        np.where(mask, new.astype(dtype), old.astype(dtype))
        for new, old in zip(outer.bounds, field.space.bounds)
    )
    return Box(low, high, outer.shape, dtype), inside_block


def with_range(choose: Choose, low: Any, high: Any, finite: bool = False) -> Choose:
    """A choice of fields, each with its part of the options `low` and `high` as its `option`."""
    is_plain = is_one_array(low) and is_one_array(high)
    if is_plain:
        interval(low, high, finite)  # so that the factory refuses them

    def ranged(spec: Spec, part: str) -> list[Field]:
        ends = [by_field(spec.spaces[part], x) for x in (low, high)]

        def own(field: Field) -> Field:
            least, most = (end(field) for end in ends)
            with _blame_field(field):
                least, most = interval(least, most, finite, strict=finite or is_plain)
                return field._replace(
                    option=(fit_to(field, least, "low"), fit_to(field, most, "high"))
                )

        return list(map(own, choose(spec, part)))

    return ranged


def with_fixed_bounds(choose: Choose) -> Choose:
    """A choice of fields for a transform that computes with their bounds."""

    def checked(spec: Spec, part: str) -> list[Field]:
        chosen = choose(spec, part)
        for variant in spec.variants:
            others = dict(named_leaves(variant.spaces[part]))
            for field in chosen:
                if others.get(field.path, field.space) != field.space:
                    raise ValueError(
                        f"it computes with the bounds of {field.path or f'the {part}'}, which a "
                        "tunable moves; put it before the stage that has the tunable"
                    )
        return chosen

    return checked
