"""A pipeline's jitted functions, which check their inputs while they are traced."""

from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax

from jaxwrap._compiler import dataflow
from jaxwrap.core.env import Action, Env, Params, State, TimeStep, where_masked
from jaxwrap.core.settled import difference
from jaxwrap.core.stage import Settings, unique_names
from jaxwrap.core.tunable import fitted_values
from jaxwrap.pipeline.cache import BoundedCache
from jaxwrap.pipeline.inputs import check_params
from jaxwrap.pipeline.sharding import on_automatic_axes
from jaxwrap.pipeline.state import PipelineState
from jaxwrap.pipeline.tuning import Tuned
from jaxwrap.spaces.sampling import typed_key
from jaxwrap.spaces.values import coerce


class Compiled:
    """These go when their pipeline goes, unless that is certain."""

    def __init__(self, pipeline: Any):
        self._pipeline = pipeline
        # A state may move between meshes, and from training to frozen evaluation.
        titles = [
            stage.recipe.text(stage.recipe.factory.incidental) if stage.recipe else repr(stage)
            for stage in pipeline.stages
        ]
        self._mark = " | ".join([pipeline.name, *titles])
        self.reset, self.step, self.restart, self.reset_where = (
            pipeline.jitted(on_automatic_axes(pipeline, fn))
            for fn in (self._reset, self._step, self._restart, self._reset_where)
        )
        self.derived = BoundedCache(16)

    def _reset(
        self, key: chex.PRNGKey, params: Params, statistics: Mapping | None, values: dict
    ) -> tuple:
        pipeline, started = self._pipeline, Settings(statistics)
        check_params(pipeline, params, unique_names(pipeline.stages))
        if statistics and all(stage.given(started) is stage for stage in pipeline.stages):
            pipeline.given(started)  # which says so if a hidden one does
            raise ValueError(
                f"no stage uses these statistics; add {list(statistics)} to the pipeline"
            )
        runner = pipeline.given(Settings(statistics, tuned=values or None)).runner
        layers, step = runner.reset(typed_key(key), params)
        return self._packed(layers, values), self._marked(step, terminated="reset")

    def _step(self, key: chex.PRNGKey, state: State, action: Action, params: Params) -> tuple:
        def step(runner: Env, key: chex.PRNGKey, layers: State) -> tuple:
            fitted = coerce(runner.spec.action, action, runner.batch_shape, "action")
            return runner.step(key, layers, fitted, params)

        state, result = self._from_state(step, key, state, params)
        return state, self._marked(result, terminated="terminated", truncated="truncated")

    def _restart(self, key: chex.PRNGKey, ended: State, params: Params) -> tuple:
        state, step = self._from_state(
            lambda env, *args: env.restart(*args, params), key, ended, params
        )
        return state, self._marked(step, terminated="reset")

    def _reset_where(
        self,
        key: chex.PRNGKey,
        state: State,
        step: TimeStep | None,
        mask: jax.Array,
        params: Params,
    ) -> tuple:
        state, first = self._from_state(
            lambda env, *args: env.reset_masked(*args, mask, params), key, state, params
        )
        return state, first if step is None else where_masked(mask, first, step)

    def _from_state(
        self, method: Callable, key: chex.PRNGKey, state: State, params: Params
    ) -> tuple:
        """`method(runner, key, layers)`, under the tuned values that a state holds."""
        key = typed_key(key)
        self._check_state(key, state, params)
        layers, values = state.unpack(), {}
        if self._pipeline.tunables:
            layers, values = layers.inner, layers.values
        runner = self._pipeline.given(Settings(tuned=values or None)).runner
        layers, step = method(runner, key, layers)
        return self._packed(layers, values), step

    def _marked(self, step: TimeStep, **labels: str) -> TimeStep:
        """So that a wrapper's trace shows what it does with the ends that an auto-reset saw."""
        if not self._pipeline.autoresets:
            return step
        return step.replace(**{k: dataflow.mark(getattr(step, k), x) for k, x in labels.items()})

    def _packed(self, layers: State, values: dict) -> PipelineState:
        if values:
            layers = Tuned(layers, values, tuple(self._pipeline.tunables.values()))
        return PipelineState.pack(layers, self._mark)

    def _check_state(self, key: chex.PRNGKey, state: State, params: Params) -> None:
        if not isinstance(state, PipelineState):
            problem = f"it is a {type(state).__name__}"
        elif state.pipeline != self._mark:
            problem = f"it belongs to {state.pipeline}"
        else:
            defaults = fitted_values(self._pipeline.tunables, None)
            expected, _ = jax.eval_shape(self.reset, key, params, None, defaults)
            problem = difference(expected.layers, state.layers) or ""
        if problem:
            raise ValueError(
                f"this is not a state of {self._mark}: {problem}. Pass the state that this "
                "pipeline's own reset or step returned, as in state, step = env.reset(key)"
            )
