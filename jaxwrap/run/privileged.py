"""Deploying a pipeline whose observation holds what only the simulator knows."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import chex
import jax

from jaxwrap._compiler.dependence import Traced
from jaxwrap._compiler.tracing import abstract
from jaxwrap.core.env import TimeStep, blank_step
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.spaces import Space, placeholder
from jaxwrap.spaces.fields import resolve
from jaxwrap.spaces.paths import beside, prune
from jaxwrap.spaces.values import children
from jaxwrap.tree import named_leaves


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class StandIn(Transform):
    """Puts placeholders at `path`, so that the later stages find the fields that they expect."""

    path: tuple[str, ...] = ()
    trained_on: Any = None
    """The spec that those stages had."""

    def __repr__(self) -> str:
        return f"placeholder({'/'.join(self.path)!r})"


def stand_in(path: Sequence[str], trained_on: Spec) -> StandIn:
    space: Space = trained_on.observation
    for name in path:
        space = (children(space) or {})[name]

    def spec_fn(spec: Spec) -> Spec:
        return spec.replace(observation=beside(spec.observation, list(path), space))

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        observation = beside(step.observation, list(path), placeholder(space))
        return memory, step.replace(observation=observation)

    return StandIn(spec_fn, obs_fn, path=tuple(path), trained_on=trained_on)


def made_without(missing: StandIn, later: Transform) -> set[str]:
    """The fields of the `later` stages' observation that owe nothing to the placeholders."""
    spec, key = missing.trained_on, jax.random.key(0)
    blank, action = blank_step(spec), placeholder(later.spec_fn(spec).action)

    def episode(observation: Any) -> tuple:
        step = blank.replace(observation=observation)

        def advance(memory: Memory, _: None) -> tuple:
            memory, played = later.act_fn(spec, key, memory, action)
            memory, seen = later.obs_fn(spec, key, memory, step)
            return memory, (seen.observation, played)

        memory, first = later.obs_fn(spec, key, None, step)
        return first.observation, *jax.lax.scan(advance, memory, length=2)[1]

    traced = Traced(episode, abstract(spec.observation))
    unknown = [field.position for field in resolve(spec.observation, missing.path)]

    def is_known(choose: Any) -> bool:
        reads = jax.tree.leaves(traced.reads(choose))
        return not any(reads[position] for position in unknown)

    known = {
        path
        for at, (path, _) in enumerate(named_leaves(traced.output_types[0]))
        if is_known(lambda outputs, at=at: [jax.tree.leaves(x)[at] for x in outputs[:2]])
    }
    if not known or not is_known(lambda outputs: outputs[2]):
        raise ValueError(
            f"only the simulator knows {'/'.join(missing.path)!r}, and the "
            f"{'action' if known else 'whole observation'} is made from it; keep it in a field of "
            "its own, for the critic"
        )
    return known


def keeping(paths: set[str]) -> Transform:
    """Only these leaves of the observation."""

    def kept(tree: Any) -> Any:
        return prune(tree, [at for at, (path, _) in enumerate(named_leaves(tree)) if path in paths])

    def spec_fn(spec: Spec) -> Spec:
        return spec.replace(observation=kept(spec.observation))

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        return memory, step.replace(observation=kept(step.observation))

    return Transform(spec_fn, obs_fn)
