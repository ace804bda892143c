"""What a transform makes of the fields that were recorded. What is missing is never made up."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap._compiler.dependence import Traced
from jaxwrap._compiler.tracing import abstract
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import TypedTransform
from jaxwrap.run import transitions
from jaxwrap.run.reading import Reading, mapped
from jaxwrap.run.transitions import COMPUTED, FLAGS, Record
from jaxwrap.spaces import Space, infer
from jaxwrap.spaces.leaves import FLAG
from jaxwrap.spaces.sampling import typed_key
from jaxwrap.spaces.values import coerce, pair_up

_REASONS = {"terminated", "truncated"}


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Untouched:
    """In a result, it stands for the given leaf at this position."""

    position: int

    @classmethod
    def filled(cls, results: Record, leaves: list) -> Record:
        """`results`, with the given leaves in their places."""
        return jax.tree.map(
            lambda x: leaves[x.position] if isinstance(x, cls) else x,
            results,
            is_leaf=lambda x: isinstance(x, cls),
        )


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Cast:
    """The given leaf at this position is read by a stage, in this dtype."""

    position: int
    dtype: np.dtype


def recorded_spaces(spec: Spec) -> dict[str, Space]:
    """The spaces of the fields that do not depend on the transform or on the data."""
    observations = dict.fromkeys(("observation", "next_observation"), spec.observation)
    return observations | {"reward": spec.reward} | dict.fromkeys(FLAGS, FLAG)


def transform_records(
    transform: Transform,
    spec: Spec,
    given: Record,
    lead: tuple[int, ...],
    key: chex.PRNGKey | None,
    reading: Reading,
) -> tuple[Record, list[Cast]]:
    """Transform the `given` fields of transitions."""
    spaces, time_axis = recorded_spaces(spec), reading.time_axis
    info = jax.tree.map(
        lambda x: x.update(shape=x.shape[len(lead) :]), _types(given.get("info", {}))
    )
    typed = TypedTransform(transform, spec.replace(info=infer(info)))
    if "action" in given:
        typed = _for_actions(transform, typed, reading.actions)
    spaces |= {"action": typed.takes, "info": typed.inner.info}

    records = {name: _checked(space, given.get(name), lead, name) for name, space in spaces.items()}
    missing = set(spaces) - set(given) | ({"key"} if key is None else set())
    if "done" in missing and not missing & _REASONS:
        records["done"] = records["terminated"] | records["truncated"]
        missing.remove("done")
    inputs = records | {"key": jax.random.key(0) if key is None else typed_key(key)}
    traced = Traced(mapped(typed, lead, reading, "observation" in given), inputs)

    labels = _labels(spaces, given)
    sources = transitions.untouched(typed, abstract(spaces), labels)

    def with_untouched(results: Record) -> Record:
        leaves = jax.tree.leaves(given)

        def choose(source: int, x: Any, type_: Any) -> Any:
            is_same = source != COMPUTED and leaves[source].shape == type_.shape
            return Untouched(source) if is_same else x

        return jax.tree.map(choose, sources, results, traced.output_types)

    def lacking(choose: Callable[[Record], Any]) -> set[str]:
        read = traced.reads(lambda results: choose(with_untouched(results)))
        return {name for name in missing if any(jax.tree.leaves(read[name]))}

    def part(results: Record, fields: set[str], entries: set[str]) -> Record:
        info = {name: x for name, x in results["info"].items() if name in entries}
        has_info = "info" in given or info
        return {name: results[name] for name in fields} | ({"info": info} if has_info else {})

    def refusal(needed: set[str]) -> ValueError:
        remedy = "pass key=" if needed == {"key"} else "keep it in the data"
        remedy += ", or pass a list of whole episodes" if needed == {"done"} else ""
        return ValueError(f"{transform} needs {sorted(needed)}, which is missing; {remedy}")

    results = with_untouched(traced(inputs))
    fields, entries = set(given) - {"info"}, set(given.get("info", ()))
    if needed := lacking(lambda results: part(results, fields - {"done"}, entries)):
        raise refusal(needed)

    # Of the entries that the transform adds to `info`, those that can be known are returned.
    added = set() if time_axis is None and "info" not in given else set(results["info"]) - entries
    needs = {name: lacking(functools.partial(_entry, name)) for name in added}
    if "done" not in missing and any(need & _REASONS for need in needs.values()):
        ended = traced(inputs | {"truncated": inputs["truncated"] | inputs["done"]})
        for name in added & transitions.entries_that_follow_done(typed):
            results["info"][name], needs[name] = ended["info"][name], set()
    entries |= {name for name in added if not needs[name]}
    results, needed = part(results, fields, entries), set().union(*needs.values())
    if needed and (not jax.tree.leaves(results) or ("info" in given and needed - _REASONS)):
        raise refusal(needed)

    read = traced.reads(lambda results: part(with_untouched(results), fields, entries))
    read.pop("key")
    columns = zip(*map(jax.tree.leaves, (labels, spaces, read)), strict=True)
    return results, [Cast(at, x.dtype) for at, x, is_read in columns if is_read and at != COMPUTED]


def _entry(name: str, results: Record) -> Any:
    return results["info"][name]


def _types(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), tree)


def _for_actions(
    transform: Transform, typed: TypedTransform, actions: str | None
) -> TypedTransform:
    if actions is None and typed.changes_action():
        raise ValueError(
            f'{transform} changes actions, so say whose the data has: actions="env" turns the '
            """env's, as in demonstrations, into the agent's; actions="agent" goes the other way"""
        )
    return typed.inverted(transform.inverse_act_fn) if actions == "env" else typed


def _checked(space: Space, value: Any, lead: tuple[int, ...], name: str) -> Any:
    """A field in its space's types. One that is missing gets zeros, which no result may read."""
    if value is None:
        return jax.tree.map(lambda leaf: jnp.zeros(lead + leaf.shape, leaf.dtype), space)
    if name in FLAGS:
        value = jnp.asarray(value).astype(bool)
    if name != "action" and "observation" not in name and getattr(value, "shape", None) == ():
        # A TimeStep's defaults stand for every step.
        value = jax.tree.map(lambda leaf: jnp.full(lead + leaf.shape, value), space)
    return coerce(space, value, lead, name)


def _labels(spaces: dict[str, Space], given: Record) -> Record:
    """For each leaf of the spaces, the position of its value among the leaves of `given`."""
    leaves, containers = jax.tree.flatten(given)
    positions = jax.tree.unflatten(containers, range(len(leaves)))

    def of_field(name: str, space: Space) -> Any:
        position = positions.get(name, COMPUTED)
        if isinstance(position, int):
            return jax.tree.map(lambda _: position, space)
        found = [at if isinstance(at, int) else COMPUTED for _, _, at in pair_up(space, position)]
        return jax.tree.unflatten(jax.tree.structure(space), found)

    return {name: of_field(name, space) for name, space in spaces.items()}
