"""A pipeline for stages that have no env under them, so that they can be shown."""

from collections.abc import Sequence

import chex

from jaxwrap.core.env import Action, Env, Observation, Params, State, TimeStep, blank_step
from jaxwrap.core.errors import NeedsBatch
from jaxwrap.core.spec import Spec
from jaxwrap.pipeline.pipe import StageLike, lifted, pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.registry import FACTORIES
from jaxwrap.spaces import sample
from jaxwrap.spaces.values import coerce


def on_spec(spec: Spec, stages: Sequence[StageLike], observation: Observation = None) -> Pipeline:
    """The stages around an env that always shows `observation`, or else samples of its spec."""
    if not isinstance(spec, Spec):
        raise TypeError(f"spec must be a jw.Spec, such as env.spec; got {type(spec).__name__}")
    pipeline = pipe(_StandIn(spec, observation))
    for stage in lifted(stages):
        try:
            pipeline = pipeline.then(stage)
        except NeedsBatch:
            pipeline = pipe(pipeline, FACTORIES["vectorize"].build(1), stage)
    return pipeline


class _StandIn(Env):
    def __init__(self, spec: Spec, observation: Observation):
        self.spec, self.observation = spec, observation

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        space = self.spec.observation
        shown = sample(space, key) if self.observation is None else self.observation
        return (), blank_step(self.spec).replace(
            observation=coerce(space, shown, (), "observation")
        )

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        return self.reset(key)
