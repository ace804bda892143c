"""Several transforms as one."""

import dataclasses
from collections.abc import Sequence
from typing import cast

import chex

from jaxwrap.core.env import Action, TimeStep
from jaxwrap.core.errors import blame
from jaxwrap.core.recipe import Recipe
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import Stage, StageContext, unique_names
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory, TypedTransform
from jaxwrap.pipeline.cache import BoundedCache
from jaxwrap.pipeline.pipe import lifted
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces.sampling import typed_key
from jaxwrap.spaces.values import coerce


@builtin
def chain(*transforms: Stage) -> Transform:
    """Several transforms as one triple, innermost first. It needs no environment.

    Args:
        transforms: Transforms, or normalisers, which `as_transform` then gives their statistics.

    >>> prepare = jw.chain(jw.scale_observation(2), jw.frame_stack(2))
    >>> spec = jw.Spec(jw.Box(), jw.Box())
    >>> memory, step = prepare.obs_fn(spec, key, None, jw.TimeStep(4.0))
    >>> memory, step = prepare.obs_fn(spec, key, memory, jw.TimeStep(6.0))
    >>> step.observation.tolist()
    [2.0, 3.0]
    """
    stages = lifted(transforms)
    for stage in stages:
        if not isinstance(stage, Transform) and not _outlives_episodes(stage):
            raise ValueError(f"{stage!r} is not a Transform; give it to jw.pipe instead")
    contexts, typed = list(map(StageContext, unique_names(stages))), BoundedCache(8)

    def build_links(spec: Spec) -> list[TypedTransform]:
        links = []
        for stage in stages:
            with blame(stage):
                if not isinstance(stage, Transform):
                    raise ValueError(
                        "needs statistics or tuned values; use jw.as_transform(stages, ...)"
                    )
                links.append(TypedTransform(stage, spec))
            spec = links[-1].outer
        return links

    def links(spec: Spec) -> list[TypedTransform]:
        return typed.get(spec, lambda: build_links(spec))

    def spec_fn(spec: Spec) -> Spec:
        # A pipeline starts here, so one that is built later sees the values of its own time.
        return typed.put(spec, build_links(spec))[-1].outer if stages else spec

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        key, memories = typed_key(key), []
        observation = coerce(spec.observation, step.observation, path="observation")
        step = step.replace(observation=observation)
        for index, (link, context) in enumerate(zip(links(spec), contexts)):
            if memory is None:
                own, step = link.start(context.key(key), step)
            else:
                own, step = link.observe(context.key(key), memory[index], step)
            memories.append(own)
        return tuple(memories), step

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        return acted(list(enumerate(links(spec)))[::-1], spec, key, memory, action)

    def inverse_act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        inverted = []
        for stage, link in zip(stages, links(spec)):
            with blame(stage):
                inverted.append(link.inverted(cast(Transform, stage).inverse_act_fn))
        return acted(list(enumerate(inverted)), spec, key, memory, action)

    def acted(order: list, spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        if memory is None and any(link.has_memory for _, link in order):
            raise ValueError("act_fn needs the memory that obs_fn returned; call obs_fn first")
        key, memories = typed_key(key), list(memory or [None] * len(stages))
        action = coerce(order[0][1].takes if order else spec.action, action, path="action")
        for index, link in order:
            memories[index], action = link.act(contexts[index].key(key, 1), memories[index], action)
        return None if memory is None else tuple(memories), action

    return _Chain(spec_fn, obs_fn, act_fn, tuple(stages), inverse_act_fn=inverse_act_fn)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Chain(Transform):
    """In a pipeline its stages stand by themselves, unless a factory has made them one."""

    stages: tuple[Stage, ...] = ()
    is_one: bool = False

    @property
    def parts(self) -> Sequence[Stage]:
        return (self,) if self.is_one else self.stages

    def spanning(self, variants: Sequence[Stage]) -> Transform:
        columns = zip(self.stages, *(cast(_Chain, variant).stages for variant in variants))
        spanned = chain(*(stage.spanning(others) for stage, *others in columns))
        names = "spec_fn", "obs_fn", "act_fn", "inverse_act_fn", "stages"
        return self.with_fields(**{name: getattr(spanned, name) for name in names})

    @property
    def links(self) -> Sequence[Transform]:
        return [link for stage in self.stages for link in cast(Transform, stage).links]

    def as_deployed(self) -> Transform:
        return chain(*(link.as_deployed() for link in self.links))

    def with_recipe(self, recipe: Recipe) -> Stage:
        is_one = self.recipe is not None and not any(map(_outlives_episodes, self.stages))
        return Stage.with_recipe(dataclasses.replace(self, is_one=is_one), recipe)


def _outlives_episodes(stage: Stage) -> bool:
    """Whether it has values that only a pipeline keeps, and is a triple once they are fixed."""
    return bool(stage.tunables) or stage.has_statistics
