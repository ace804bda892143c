"""A pipeline: an immutable, jitted environment that checks what it is given."""

import copy
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Self

import chex
import jax
import numpy as np

from jaxwrap.core.env import SHARED, Action, Env, Params, State, TimeStep
from jaxwrap.core.recipe import Built, Recipe, fingerprint
from jaxwrap.core.settled import difference
from jaxwrap.core.stage import Stage, places, stage_name
from jaxwrap.core.transform import Transform, refuse_nan, rejects_nan
from jaxwrap.pipeline.state import PipelineState
from jaxwrap.spaces.sampling import typed_key
from jaxwrap.spaces.values import coerce
from jaxwrap.tree import named_leaves

AnyStage = Transform | Callable[[Any], Env]


class Pipeline(Built, Env):
    """What `pipe` returns: a bare `source` env, or a `parent` pipeline and one more stage."""

    source: Env
    name: str
    runner: Env
    """The nest of wrappers that does the work, unchecked and not jitted."""
    stages: tuple[AnyStage, ...] = ()
    parent: "Pipeline | None" = None
    _key: tuple
    _hash: int
    _mark: str
    _action_leaves: int
    _rejects_nan = False
    _frozen: Stage | None = None

    def __init__(self, runner: Env, source: Env):
        name = type(source).__name__
        key = fingerprint(source), runner.spec
        vars(self).update(vars(self._with(runner, key, source=source, name=name, _mark=name)))

    def _with(self, runner: Env, key: tuple, **changes: Any) -> Self:
        pipeline = copy.copy(self)
        vars(pipeline).update({name: getattr(runner, name) for name in SHARED}, **changes)
        leaves = len(jax.tree.leaves(runner.spec.action))
        vars(pipeline).update(runner=runner, _key=key, _hash=hash(key), _action_leaves=leaves)
        vars(pipeline).pop("_step", None)
        return pipeline

    def then(self, stage: AnyStage, runner: Env) -> Self:
        return self._with(
            runner,
            (*self._key, fingerprint(stage)),
            parent=self,
            stages=(*self.stages, stage),
            # A state may move between meshes, and from training to frozen evaluation.
            _mark=f"{self._mark} | {stage_name(stage, without=('mesh', 'frozen'))}",
            _rejects_nan=self._rejects_nan or rejects_nan(stage),
            _frozen=stage if isinstance(stage, Stage) and stage.frozen else self._frozen,
        )

    def as_inner(self, unique: bool) -> Self:
        """This pipeline as a user's stage gets it. One that holds statistics equals no other."""
        return self._with(
            self.runner, (*self._key, object()) if unique else self._key, _frozen=None
        )

    def with_recipe(self, recipe: Recipe) -> Self:
        if self.stages:  # its env and stages already say how to build it
            return self
        name = recipe.text(without=("params",))
        return self._with(
            self.runner, (recipe.identity, self.spec), recipe=recipe, name=name, _mark=name
        )

    def reset(
        self, key: chex.PRNGKey, params: Params = None, *, statistics: Mapping | None = None
    ) -> tuple[PipelineState, TimeStep]:
        """Start every environment, and the running statistics from `statistics` if given."""
        if self._frozen and statistics is None:
            raise ValueError(
                f"{self._frozen} has nothing to normalise with; "
                "call reset(key, statistics=jw.statistics(training_state))"
            )
        return self._reset(key, params, statistics)

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[PipelineState, TimeStep]:
        """Advance by one step."""
        is_array = hasattr(type(action), "dtype")
        if not is_array and len(jax.tree.leaves(action)) != self._action_leaves:
            action = self._action(action)  # lists of numbers, each of which jit would trace
        if self._rejects_nan:
            refuse_nan(self.spec.action, action)
        return self._step(key, state, action, params)

    def unwrap(self, state: PipelineState) -> State:
        return self.runner.unwrap(state.layers)

    def carry_over(self, ended: PipelineState, fresh: PipelineState) -> PipelineState:
        return fresh.replace(layers=self.runner.carry_over(ended.layers, fresh.layers))

    def lineage(self) -> list["Pipeline"]:
        """The pipeline after each stage, starting with the bare env."""
        return [*(self.parent.lineage() if self.parent else ()), self]

    @functools.partial(jax.jit, static_argnums=0)
    def _reset(self, key: chex.PRNGKey, params: Params, statistics: Mapping | None) -> tuple:
        from jaxwrap.pipeline.pipe import extend

        if statistics and not any(isinstance(s, Stage) and s.fixed for s in self.stages):
            raise ValueError(
                f"no stage uses these statistics; add {list(statistics)} to the pipeline"
            )
        self._check_params(params)
        pipeline = (
            self if statistics is None else extend(self.lineage()[0], self.stages, statistics)
        )
        layers, step = pipeline.runner.reset(typed_key(key), params)
        return PipelineState(layers, self._mark), step

    @functools.cached_property
    def _step(self) -> Callable:
        return _jitted_step(self)

    def _traced_step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params
    ) -> tuple:
        key = typed_key(key)
        self._check_state(key, state, params)
        layers, step = self.runner.step(key, state.layers, self._action(action), params)
        return PipelineState(layers, self._mark), step

    def _action(self, action: Action) -> Action:
        if isinstance(action, PipelineState):
            raise TypeError("the action is a state; the order is step(key, state, action)")
        return coerce(self.spec.action, action, self.batch_shape, "action")

    def _check_state(self, key: chex.PRNGKey, state: State, params: Params) -> None:
        if not isinstance(state, PipelineState):
            problem = f"it is a {type(state).__name__}"
        elif state.pipeline != self._mark:
            problem = f"it belongs to {state.pipeline}"
        else:
            expected, _ = jax.eval_shape(lambda *args: self._reset(*args, None), key, params)
            problem = difference(expected.layers, state.layers) or ""
        if problem:
            raise ValueError(
                f"this is not a state of {self._mark}: {problem}. Pass the state that this "
                "pipeline's own reset or step returned, as in state, step = env.reset(key)"
            )

    def _check_params(self, params: Params) -> None:
        defaults = self.default_params
        if isinstance(params, Mapping):
            if any(place.name in params for place in places(self.stages)):
                raise TypeError("these params are statistics; call reset(key, statistics=...)")
            if not isinstance(defaults, Mapping | None):
                raise TypeError("params cannot be a dict; pass env.default_params.replace(...)")
        shapes = {path: self.batch_shape + np.shape(x) for path, x in named_leaves(defaults)}
        for path, x in named_leaves(params) if self.num_envs else ():
            if np.shape(x) == shapes.get(path):
                raise ValueError(
                    f"the param {path!r} has a value for each env, but a batch shares its params; "
                    "use jw.randomize, or your own vmap over an env with jw.autoreset()"
                )

    def _identity(self) -> Hashable:
        return self._key

    def __hash__(self) -> int:
        return self._hash

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a pipeline is immutable; build another with jw.pipe")

    def __reduce_ex__(self, protocol: Any) -> Any:
        from jaxwrap.pipeline.pipe import pipe

        if self.parent:
            return pipe, (self.lineage()[0], *self.stages)
        return (self.recipe.build, ()) if self.recipe else (pipe, (self.source,))

    def __repr__(self) -> str:
        from jaxwrap.pipeline.describe import describe

        return repr(describe(self))

    def _repr_html_(self) -> str:
        from jaxwrap.pipeline.describe import describe

        return describe(self)._repr_html_()


@functools.lru_cache(maxsize=64)
def _jitted_step(pipeline: Pipeline) -> Callable:
    """One function for all equal pipelines. A static argument would be hashed on every call."""
    return jax.jit(functools.partial(Pipeline._traced_step, pipeline))
