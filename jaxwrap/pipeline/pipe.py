"""`pipe`: apply stages to an environment, or say why their order cannot work."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from jaxwrap.core.env import Env
from jaxwrap.core.errors import Misplaced
from jaxwrap.core.stage import Stage
from jaxwrap.core.wrapper import shallow_copy
from jaxwrap.pipeline.function_stage import FunctionStage
from jaxwrap.pipeline.order import advice
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.registry import FACTORIES

StageLike = Stage | Callable[[Any], Env]

_TRACED: weakref.WeakValueDictionary[int, Env] = weakref.WeakValueDictionary()


def pipe(env: Env, *stages: StageLike) -> Pipeline:
    """Apply stages to an environment, innermost first.

    The pipeline runs the code and the values that it is built from. To change one, build again.

    Args:
        env: An instance of a subclass of `Env`, or a pipeline.
        stages: Each a `Transform`, a built-in stage such as `vectorize`, or a function or class
            `Env -> Env`.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.frame_stack(2), jw.vectorize(8))
    >>> state, step = env.reset(key)
    >>> state, step = env.step(key, state, env.sample_action(key))
    >>> step.observation.shape
    (8, 2, 4)
    """
    if not isinstance(env, Env):
        raise TypeError(
            f"pipe needs a jw.Env first, got {env!r}; use jw.make(name), an adapter such as "
            "jw.from_gymnax(env) or jw.from_gymnasium(env), or an instance of your own subclass "
            "of jw.Env"
        )
    pipeline, pending = env if isinstance(env, Pipeline) else _bare(env), lifted(stages)
    for index, stage in enumerate(pending):
        try:
            pipeline = pipeline.then(stage)
        except Misplaced as error:
            raise ValueError(f"{stage}: {error}. {advice(pipeline, pending[index:])}") from None
    return pipeline


def _bare(env: Env) -> Pipeline:
    """An object that was traced before is copied, or its jitted methods would keep old values."""
    is_known = _TRACED.get(id(env)) is env
    _TRACED[id(env)] = env
    return Pipeline.of(env, shallow_copy(env) if is_known else None)


def lifted(stages: Iterable[StageLike]) -> list[Stage]:
    """What users give as stages, as `Stage`s, with each chain replaced by its parts."""
    return [part for stage in stages for part in _lift(stage).parts]


def _lift(stage: Any) -> Stage:
    if isinstance(stage, Stage):
        return stage
    if not callable(stage):
        raise TypeError(
            f"{stage!r}: a stage is a jw.Transform or a function Env -> Env, each its own argument"
        )
    if any(stage is factory.build for factory in FACTORIES.values()):
        name = stage.__name__
        raise TypeError(f"{name}: this makes a stage when it is called; write {name}(...)")
    return FunctionStage(stage)
