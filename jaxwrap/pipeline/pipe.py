"""`pipe`: apply stages to an environment, or say why their order cannot work."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxwrap.core.env import Env
from jaxwrap.core.layers import Conformed, UserStage, transformed
from jaxwrap.core.recipe import FACTORIES, blame
from jaxwrap.core.stage import GoesAfter, GoesBefore, Stage, places, stage_name
from jaxwrap.core.transform import Transform, unchained
from jaxwrap.pipeline.pipeline import AnyStage, Pipeline


def pipe(env: Env, *stages: AnyStage) -> Pipeline:
    """Apply stages to an environment, innermost first.

    A stage is a `Transform`, a built-in stage such as `vectorize`, or a function `Env -> Env`.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.frame_stack(2), jw.vectorize(8))
    >>> state, step = env.reset(key)
    >>> state, step = env.step(key, state, env.sample_action(key))
    >>> step.observation.shape
    (8, 2, 4)
    """
    if not isinstance(env, Env):
        raise TypeError(
            f"pipe needs a jw.Env first, got {env!r}; use jw.make(name), an adapter such as "
            "jw.from_gymnax(env), or an instance of your own subclass of jw.Env"
        )
    if not isinstance(env, Pipeline):
        with blame(type(env).__name__):
            env = Pipeline(Conformed(env), env)
    return extend(env, unchained(stages))


def extend(
    pipeline: Pipeline, stages: Sequence[AnyStage], saved: Mapping | None = None
) -> Pipeline:
    """A pipeline with more stages, whose running statistics start from `saved`."""
    everything = [*pipeline.stages, *stages]
    for index, stage in enumerate(stages, len(pipeline.stages)):
        try:
            with blame(stage_name(stage)):
                pipeline = _add(pipeline, stage, saved)
        except (GoesBefore, GoesAfter) as error:
            order = ", ".join(_working_order(everything, index, isinstance(error, GoesAfter)))
            raise ValueError(f"{stage_name(stage)}: {error}. Use pipe(env, {order})") from None
    return pipeline


def _add(pipeline: Pipeline, stage: Any, saved: Mapping | None) -> Pipeline:
    place = places([*pipeline.stages, stage])[-1]._replace(saved=saved)
    if isinstance(stage, Transform):
        return pipeline.then(stage, transformed(pipeline.runner, stage, place))
    if isinstance(stage, Stage):
        return pipeline.then(stage, stage.wrap(pipeline.runner, place))
    if not callable(stage):
        raise TypeError("a stage is a jw.Transform or a function Env -> Env, each its own argument")
    if any(stage is factory for factory in FACTORIES.values()):
        raise TypeError(f"this makes a stage when it is called; write {stage.__name__}(...)")

    inner = pipeline.as_inner(unique=saved is not None)
    try:
        env = stage(inner)
    except TypeError as error:
        error.add_note("A function stage gets the env. For observations, use jw.map_observation.")
        raise
    if not isinstance(env, Env):
        raise TypeError(f"a function stage must return a jw.Env, got {type(env).__name__}")
    if isinstance(env, Pipeline) and any(link is inner for link in env.lineage()):
        return extend(pipeline, env.stages[len(inner.stages) :], saved)
    return pipeline.then(stage, UserStage(env, inner))


def _working_order(stages: list, index: int, after: bool) -> list[str]:
    names = [stage_name(stage) for stage in stages]
    moved = names.pop(index)
    others = stages[:index] + stages[index + 1 :]
    batching = [i for i, stage in enumerate(others) if isinstance(stage, Stage) and stage.batching]
    if not after:
        names.insert(batching[0] if batching else 0, moved)
    elif batching and batching[-1] >= index:
        names.insert(batching[-1] + 1, moved)
    else:
        names[index:index] = ["vectorize(num_envs)", moved]
    return names
