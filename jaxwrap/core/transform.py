"""Transforms: three pure functions, written for one environment and one observation."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap._compiler import tracing
from jaxwrap.core.env import Action, Spec, TimeStep
from jaxwrap.core.recipe import Built, blame, register
from jaxwrap.core.settled import SettledTypes
from jaxwrap.core.stage import Place, Stage, places
from jaxwrap.spaces import Space, placeholder
from jaxwrap.spaces.sampling import typed_key
from jaxwrap.spaces.values import coerce, pair_up

Memory = Any


def same_spec(spec: Spec) -> Spec:
    return spec


def pass_through(spec: Spec, key: chex.PRNGKey, memory: Memory, value: Any) -> tuple[Memory, Any]:
    return memory, value


@dataclasses.dataclass(frozen=True, eq=False)
class Transform(Built):
    """A `(spec_fn, obs_fn, act_fn)` triple. Each is the identity unless given.

    `spec_fn(spec)` checks the inner spec and returns the agent's. `obs_fn(spec, key, memory,
    step)` returns `(memory, step)`, and gets `memory=None` when an episode starts.
    `act_fn(spec, key, memory, action)` returns `(memory, action)`. `spec` is the inner one.

    >>> def velocity(spec, key, previous, step):
    ...     previous = step.observation if previous is None else previous
    ...     return step.observation, step.replace(observation=step.observation - previous)
    >>> change = jw.Transform(lambda spec: spec.replace(observation=jw.Box(shape=(4,))), velocity)
    >>> jw.pipe(jw.make("CartPole-v1"), change).reset(key)[1].observation.tolist()
    [0.0, 0.0, 0.0, 0.0]
    """

    spec_fn: Callable[[Spec], Spec] = same_spec
    obs_fn: Callable[[Spec, chex.PRNGKey, Memory, TimeStep], tuple[Memory, TimeStep]] = pass_through
    act_fn: Callable[[Spec, chex.PRNGKey, Memory, Action], tuple[Memory, Action]] = pass_through
    rejects_nan: bool = dataclasses.field(default=False, kw_only=True)
    """Whether a pipeline with this transform raises on a NaN action outside `jit`."""

    def __iter__(self) -> Iterator[Callable]:
        return iter((self.spec_fn, self.obs_fn, self.act_fn))

    def __repr__(self) -> str:
        if self.recipe:
            return self.recipe.text()
        own = [fn for fn in self if fn not in (same_spec, pass_through)]
        names = [getattr(fn, "__qualname__", type(fn).__name__).split(".<locals>.") for fn in own]
        if names and len(names[0]) > 1:  # made by a factory, whose name says more
            return f"Transform(from {names[0][-2]})"
        return f"Transform({', '.join(name[-1] for name in names)})"


class TypedTransform:
    """A transform that was checked against the spec it runs on, and whose types are settled."""

    def __init__(self, transform: Transform, spec: Spec):
        self.transform, self.inner = transform, spec
        outer = transform.spec_fn(spec)
        if not isinstance(outer, Spec):
            raise ValueError(f"spec_fn must return spec.replace(...), got {type(outer).__name__}")
        self.changes_flags = False

        def advance(key: chex.PRNGKey, memory: Memory, action: Action) -> Any:
            memory, _ = self.act(key, memory, action)
            before = blank_step(spec)
            result = transform.obs_fn(spec, key, memory, before)
            if isinstance(result, tuple) and isinstance(after := result[-1], TimeStep):
                kept = after.terminated is before.terminated and after.truncated is before.truncated
                self.changes_flags = not kept
            return result

        def start(key: chex.PRNGKey) -> Any:
            return transform.obs_fn(spec, key, None, blank_step(spec))

        self.mould = SettledTypes(outer, start, advance, "memory")
        self.outer = self.mould.spec
        self.has_memory = bool(jax.tree.leaves(self.mould.state))

    def start(self, key: chex.PRNGKey, step: TimeStep) -> tuple[Memory, TimeStep]:
        return self.mould.start(*self.transform.obs_fn(self.inner, key, None, step))

    def begin(self, key: chex.PRNGKey, observation: Any) -> tuple[Memory, Any]:
        """`start`, where only the episode's first observation is known."""
        memory, first = self.start(key, blank_step(self.inner).replace(observation=observation))
        return memory, first.observation

    def reads_first_info(self) -> bool:
        """Whether `begin` lacks something that `start` would use."""

        def begin(info: Any) -> tuple[Memory, Any]:
            memory, first = self.start(jax.random.key(0), blank_step(self.inner).replace(info=info))
            return memory, first.observation

        return bool(tracing.reads(begin, info=tracing.abstract(self.inner.info)))

    def observe(self, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple[Memory, TimeStep]:
        return self.mould.fit(*self.transform.obs_fn(self.inner, key, memory, step))

    def act(self, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple[Memory, Action]:
        result = self.transform.act_fn(self.inner, key, memory, action)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ValueError("act_fn must return the pair (memory, action)")
        return result[0], coerce(self.inner.action, result[1], path="action")


def blank_step(spec: Spec) -> TimeStep:
    """A step that the spec contains."""
    observation, reward, info = placeholder((spec.observation, spec.reward, spec.info))
    return TimeStep(observation, reward, jnp.zeros((), bool), jnp.zeros((), bool), info)


@register
def chain(*transforms: Transform | Stage) -> Transform:
    """Several transforms as one triple, innermost first. It needs no environment.

    >>> prepare = jw.chain(jw.scale_observation(2), jw.frame_stack(2))
    >>> spec = jw.Spec(jw.Box(), jw.Box())
    >>> memory, step = prepare.obs_fn(spec, key, None, jw.TimeStep(4.0))
    >>> memory, step = prepare.obs_fn(spec, key, memory, jw.TimeStep(6.0))
    >>> step.observation.tolist()
    [2.0, 3.0]
    """
    parts = unchained(transforms)
    for part in parts:
        if not isinstance(part, Transform) and not (isinstance(part, Stage) and part.fixed):
            raise ValueError(f"{part!r} is not a Transform; give it to jw.pipe instead")

    @functools.cache
    def links(spec: Spec) -> list[tuple[TypedTransform, Place]]:
        bound = []
        for part, place in zip(parts, places(parts)):
            with blame(part):
                if not isinstance(part, Transform):
                    raise ValueError("needs statistics; use jw.as_transform(stages, statistics)")
                bound.append((TypedTransform(part, spec), place))
            spec = bound[-1][0].outer
        return bound

    def spec_fn(spec: Spec) -> Spec:
        return links(spec)[-1][0].outer if parts else spec

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        key, memories = typed_key(key), []
        step = step.replace(
            observation=coerce(spec.observation, step.observation, (), "observation")
        )
        for index, (link, place) in enumerate(links(spec)):
            if memory is None:
                own, step = link.start(place.key(key), step)
            else:
                own, step = link.observe(place.key(key), memory[index], step)
            memories.append(own)
        return tuple(memories), step

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        if memory is None and any(link.has_memory for link, _ in links(spec)):
            raise ValueError("act_fn needs the memory that obs_fn returned; call obs_fn first")
        key, memories = typed_key(key), list(memory or [None] * len(parts))
        action = coerce(spec_fn(spec).action, action, path="action")
        for index, (link, place) in reversed(list(enumerate(links(spec)))):
            memories[index], action = link.act(place.key(key, 1), memories[index], action)
        return None if memory is None else tuple(memories), action

    return Transform(spec_fn, obs_fn, act_fn, rejects_nan=any(map(rejects_nan, parts)))


def unchained(stages: Any) -> list:
    """The stages, with each chain replaced by its parts."""
    flat = []
    for stage in stages:
        recipe = getattr(stage, "recipe", None)
        is_chain = recipe and recipe.factory is chain
        flat += unchained(recipe.call.args) if recipe and is_chain else [stage]
    return flat


def rejects_nan(stage: Any) -> bool:
    return isinstance(stage, Transform) and stage.rejects_nan


def refuse_nan(space: Space, action: Action) -> None:
    """Raise for an action that is NaN, unless it is traced."""

    def is_nan(x: Any) -> bool:
        return not isinstance(x, jax.core.Tracer) and bool(np.isnan(np.asarray(x)).any())

    if any(map(is_nan, jax.tree.leaves(action))):
        path = next(path for path, _, part in pair_up(space, action, "action") if is_nan(part))
        raise ValueError(f"clip_action: {path!r} is NaN; check the policy's output")
