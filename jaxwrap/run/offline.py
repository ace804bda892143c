"""A pipeline's preprocessing, away from its environment."""

from collections.abc import Mapping, Sequence

from jaxwrap.core.stage import Settings, Stage, StageContext, tunables_of, unique_names
from jaxwrap.core.transform import Transform
from jaxwrap.core.tunable import fitted_values
from jaxwrap.pipeline.pipe import StageLike, lifted
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.transforms.chain import chain

Stages = Pipeline | StageLike | Sequence[StageLike]


def as_transform(
    stages: Stages, statistics: Mapping | None = None, *, tuned: Mapping | None = None
) -> Transform:
    """The preprocessing of a pipeline, or of a list of stages, as one triple with fixed statistics.

    Stages that only batch, reset or randomise the env are left out. Tunables take their
    defaults, or the values in `tuned`.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.frame_stack(2))
    >>> env = jw.pipe(env, jw.vectorize(8), jw.normalize_observation())
    >>> prepare = jw.as_transform(env, jw.statistics(env.reset(key)[0]))
    >>> prepare.spec_fn(jw.make("CartPole-v1").spec).observation
    Box(-10, 10, (2, 4), float32)
    """
    own = stages_of(stages)
    fresh = map(StageContext, unique_names(own))
    contexts = stages.contexts if isinstance(stages, Pipeline) else fresh
    settings = Settings(statistics, tuned=fitted_values(tunables_of(own), tuned))
    parts = []
    for index, (stage, context) in enumerate(zip(own, contexts)):
        started = stage.given(settings)
        try:
            parts.append(started.without_env(context))
        except NotImplementedError:
            raise ValueError(
                f"{stage} steps the env, so it cannot be part of a transform; "
                f"pass the stages after it, env.stages[{index + 1}:]"
            ) from None
    return chain(*(part for part in parts if part is not None))


def stages_of(stages: Stages) -> list[Stage]:
    if isinstance(stages, Pipeline):
        return list(stages.stages)
    return lifted(stages if isinstance(stages, Sequence) else [stages])
