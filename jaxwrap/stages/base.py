"""What the built-in stages that are not triples share."""

import dataclasses
from collections.abc import Callable

from jaxwrap.core.env import Env
from jaxwrap.core.stage import Stage, StageContext
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline


class CallableStage(Stage):
    """A stage that is also a function from an env to an env."""

    def __call__(self, env: Env) -> Pipeline:
        return pipe(env, self)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class WrapperStage(CallableStage):
    """A stage that a policy depends on, and that cannot be had without the env."""

    wrapper: Callable[[Env, StageContext], Env]

    def wrap(self, env: Env, context: StageContext) -> Env:
        return self.wrapper(env, context)


class SimulationStage(WrapperStage):
    """A stage that only batches, resets or watches the env, and so is nothing without it."""

    def without_env(self, context: StageContext) -> None:
        return None
