"""A pipeline's preprocessing, away from its environment."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from jaxwrap.core.errors import Privileged, blame
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import Settings, Stage, StageContext, tunables_of, unique_names
from jaxwrap.core.transform import Transform
from jaxwrap.core.tunable import fitted_values
from jaxwrap.pipeline.pipe import StageLike, lifted
from jaxwrap.pipeline.pipeline import Pipeline, refuse_hidden
from jaxwrap.run.privileged import StandIn, keeping, made_without, stand_in
from jaxwrap.run.whole_chunks import split_at_chunk, whole_chunks
from jaxwrap.transforms.chain import chain

Stages = Pipeline | StageLike | Sequence[StageLike]


def as_transform(
    stages: Stages, statistics: Mapping | None = None, *, tuned: Mapping | None = None
) -> Transform:
    """The preprocessing of a pipeline, or of a list of stages, as one triple with fixed statistics.

    Stages that only batch, reset or randomise the env are left out.

    Args:
        stages: A pipeline, a stage or a list of them.
        statistics: The running statistics of its normalisers.
        tuned: Values for some of its tunables. The others take their defaults.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.frame_stack(2))
    >>> env = jw.pipe(env, jw.vectorize(8), jw.normalize_observation())
    >>> prepare = jw.as_transform(env, jw.statistics(env.reset(key)[0]))
    >>> prepare.spec_fn(jw.make("CartPole-v1").spec).observation
    Box(-10, 10, (2, 4), float32)
    """
    parts = [part for part, _ in without_env(stages, statistics, tuned)]
    for part in parts:
        if not isinstance(part, Transform):
            raise ValueError(f"{part} steps the env; use jw.deployed, whose chunks come out whole")
    return _for_raw_spec(stages, chain(*parts))


def deployed(
    env: Stages, statistics: Mapping | None = None, *, tuned: Mapping | None = None
) -> Transform:
    """`as_transform` for a policy in use. It draws nothing, so any key will do.

    Noise, flips, shifts, sticky actions and delays are gone, and a random crop is the central
    one. After `chunk_action`, `act_fn` returns the whole chunk in the env's units; call `obs_fn`
    after each action of it that you play. Fields that are made from what `randomize` shows are
    left out.

    Args:
        env: A pipeline, a stage or a list of them.
        statistics: The running statistics of its normalisers.
        tuned: Values for some of its tunables. The others take their defaults.

    >>> arm = jw.make("Pendulum-v1")
    >>> robot = jw.deployed(jw.pipe(arm, jw.add_noise(1), jw.rescale_action(), jw.chunk_action(2)))
    >>> memory, step = robot.obs_fn(arm.spec, key, None, jw.TimeStep([1.0, 0.0, 0.5]))
    >>> step.observation.tolist(), robot.act_fn(arm.spec, key, memory, [[1], [0.25]])[1].tolist()
    ([1.0, 0.0, 0.5], [[2.0], [0.5]])
    """
    if isinstance(env, Pipeline):
        refuse_hidden(env.source, lambda stage: True)
    parts: list[Stage] = []
    for part, context in without_env(env, statistics, tuned, with_stand_ins=True):
        steady = part.as_deployed() if isinstance(part, Transform) else part
        if isinstance(steady, Transform) and steady is not part and context.below:
            with blame(part):
                steady.spec_fn(context.below.spec)  # so that one which draws is refused now
        parts.append(part if isinstance(part, StandIn) else steady)
    known = [
        made_without(part, _joined(parts[index + 1 :]))
        for index, part in enumerate(parts)
        if isinstance(part, StandIn)
    ]
    if known:
        parts.append(keeping(set.intersection(*known)))
    return _for_raw_spec(env, _joined(parts))


def require_raw_spec(stages: Stages, spec: Spec) -> None:
    """Refuse a pipeline's own spec, on which its stages would quietly do something else."""
    if isinstance(stages, Pipeline) and spec is stages.spec:
        raw = stages.lineage()[0].spec
        if (raw.observation, raw.action) != (spec.observation, spec.action):
            raise ValueError(
                "this spec is the agent's, after the stages; pass that of the env under them, "
                "which you gave to jw.pipe"
            )


def _for_raw_spec(stages: Stages, triple: Transform) -> Transform:
    def checked(fn: Callable) -> Callable:
        def call(spec: Spec, *args: Any, **kwargs: Any) -> Any:
            require_raw_spec(stages, spec)
            return fn(spec, *args, **kwargs)

        return call

    if not isinstance(stages, Pipeline):
        return triple
    spec_fn, obs_fn, act_fn = map(checked, triple)
    result = dataclasses.replace(triple, spec_fn=spec_fn, obs_fn=obs_fn, act_fn=act_fn)
    return cast(Transform, result.with_recipe(triple.recipe)) if triple.recipe else result


def _joined(parts: Sequence[Stage]) -> Transform:
    if all(isinstance(part, Transform) for part in parts):
        return chain(*parts)
    return whole_chunks(*split_at_chunk(parts))


def without_env(
    stages: Stages, statistics: Mapping | None, tuned: Mapping | None, with_stand_ins: bool = False
) -> Iterator[tuple[Stage, StageContext]]:
    """What is left of each stage: a `Transform`, or else the stage itself if it plays chunks."""
    own = stages_of(stages)
    fresh = map(StageContext, unique_names(own))
    contexts = stages.contexts if isinstance(stages, Pipeline) else fresh
    settings = Settings(statistics, tuned=fitted_values(tunables_of(own), tuned))
    for index, (stage, context) in enumerate(zip(own, contexts)):
        try:
            part = stage.given(settings).without_env(context)
        except Privileged as shown:
            if not (with_stand_ins and isinstance(stages, Pipeline)):
                raise ValueError(
                    f"{stage} shows what only the simulator knows. Give jw.deployed the whole "
                    f"pipeline; or for data that has it, pass env.stages[{index + 1}:]"
                ) from None
            part = stand_in(shown.path, stages.lineage()[index + 1].spec)
        except NotImplementedError:
            if stage.chunk is None:
                raise ValueError(
                    f"{stage} steps the env, so it cannot be part of a transform; "
                    f"pass the stages after it, env.stages[{index + 1}:]"
                ) from None
            part = stage
        if part is not None:
            yield part, context


def stages_of(stages: Stages) -> list[Stage]:
    if isinstance(stages, Pipeline):
        return list(stages.stages)
    return lifted(stages if isinstance(stages, Sequence) else [stages])
