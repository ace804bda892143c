"""A pipeline: an immutable, jitted environment that checks what it is given."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import chex
import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.errors import blame
from jaxwrap.core.self_resetting import SelfResetting
from jaxwrap.core.stage import Settings, Stage, StageContext, tunables_of, unique_names
from jaxwrap.core.tunable import Tunable, fitted_values
from jaxwrap.core.wrapper import Wrapper
from jaxwrap.pipeline.cache import BoundedCache
from jaxwrap.pipeline.compiled import Compiled
from jaxwrap.pipeline.inputs import screened_action
from jaxwrap.pipeline.links import Links
from jaxwrap.pipeline.state import PipelineState, nodes
from jaxwrap.pipeline.tuning import Tuned
from jaxwrap.pipeline.typed_env import TypedEnv

Value = TypeVar("Value")

_SHARED_CODE = BoundedCache(16)


class Pipeline(Links):
    """What `pipe` returns: an env, and the `stages` around it.

    It is an `Env` that is immutable, hashable and jitted, and that checks what it is given.
    """

    @classmethod
    def of(cls, env: Env, twin: Env | None = None) -> "Pipeline":
        """An env as a pipeline with no stages. A `twin` is traced in its place.

        Args:
            env: Any env.
            twin: An env that computes the same, to trace.
        """
        with blame(type(env).__name__):
            typed = TypedEnv(env if twin is None else twin, source=env)
        for hidden in nodes(typed.types.state, Tuned):
            raise _out_of_reach(hidden.tunables[0], env)
        is_raw_simulator = typed.host_simulator and not typed.autoresets
        return cls(typed, SelfResetting(typed) if is_raw_simulator else typed)

    def then(self, stage: Stage, traced: list | None = None) -> "Pipeline":
        """This pipeline and one more stage, which may reuse what it `traced` in another.

        Args:
            stage: The new outermost stage.
            traced: Its traces, from its context in the other pipeline.
        """
        stages = (*self.stages, stage)
        context = StageContext(unique_names(stages)[-1], self, traced)
        with blame(repr(stage)):
            tunables_of(stages)
            runner = stage.wrap(self.runner, context)
        if isinstance(runner, Pipeline):
            return runner
        return Pipeline(self.innermost, runner, stages, (*self.contexts, context))

    def rebuilt(
        self, replacing: Callable[[Stage, "Pipeline"], Sequence[Stage]], first: Sequence[Stage] = ()
    ) -> "Pipeline":
        """This pipeline with `replacing(stage, pipeline up to it)` in the place of each stage.

        `first` goes before them all. The stages that stay compute what they did when built.

        Args:
            replacing: Returns the stages that take one's place.
            first: New innermost stages.
        """
        bare, *links = self.lineage()
        result = functools.reduce(Pipeline.then, first, bare)
        for link in links:
            stage, context = link.stages[-1], link.contexts[-1]
            for new in replacing(stage, link):
                if new is stage and result.runner is context.below.runner:
                    result = link
                else:
                    is_same = new is stage or (new.is_altered and new.recipe is stage.recipe)
                    result = result.then(new, context.traced if is_same else None)
        return result

    def given(self, settings: Settings) -> "Pipeline":
        """This pipeline under some settings; the very same object if none concerns a stage.

        Args:
            settings: What to ask of each stage, such as frozen statistics.
        """
        refuse_hidden(self.source, lambda stage: stage.given(settings) is not stage)
        return self.rebuilt(lambda stage, _: [stage.given(settings)])

    def reset(
        self,
        key: chex.PRNGKey,
        params: Params = None,
        *,
        statistics: Mapping | None = None,
        tuned: Mapping | None = None,
    ) -> tuple[PipelineState, TimeStep]:
        """Start every environment.

        Args:
            key: A PRNG key, of either kind.
            params: The innermost env's, for this call.
            statistics: Running statistics to start from.
            tuned: Values for some of the tunables, by name. They may be traced.
        """
        for stage in self.stages if statistics is None and not self.is_inner else ():
            if stage.needs_statistics:
                raise ValueError(
                    f"{stage} has nothing to normalise with; "
                    "call reset(key, statistics=jw.statistics(training_state))"
                )
        values = fitted_values(self.tunables, tuned)
        return self._code.reset(key, self._own(params), statistics, values)

    def step(
        self, key: chex.PRNGKey, state: PipelineState, action: Action, params: Params = None
    ) -> tuple[PipelineState, TimeStep]:
        """Advance by one step.

        Args:
            key: A PRNG key.
            state: What the last `reset` or `step` returned.
            action: The agent's, in the shape of `spec.action`.
            params: The innermost env's, for this call; `None` for its defaults.
        """
        if not isinstance(action, jax.Array) or self.spec.rejects_nan:
            if isinstance(action, PipelineState):
                raise TypeError("the action is a state; the order is step(key, state, action)")
            action = screened_action(self.spec, action)
        return self._code.step(key, state, action, self._own(params))

    def restart(
        self, key: chex.PRNGKey, ended: PipelineState, params: Params = None
    ) -> tuple[PipelineState, TimeStep]:
        """Start the next episode of every environment. The running statistics go on.

        Args:
            key: A PRNG key.
            ended: The state in which the last episode ended.
            params: The innermost env's, for this call; `None` for its defaults.
        """
        return self._code.restart(key, ended, self._own(params))

    def reset_where(
        self,
        key: chex.PRNGKey,
        state: PipelineState,
        step: TimeStep,
        mask: ArrayLike,
        params: Params = None,
    ) -> tuple[PipelineState, TimeStep]:
        """Reset the envs where `mask` is true, as `reset(key)` would.

        The others, the tunables and the running statistics stay as they are.

        Args:
            key: A PRNG key.
            state: What the last `reset` or `step` returned.
            step: The latest step, which the other envs keep.
            mask: One bool for each env.
            params: The innermost env's, for this call; `None` for its defaults.
        """
        flags = jnp.asarray(mask)
        if flags.shape != self.batch_shape or flags.dtype != bool:
            raise ValueError(
                "reset_where: the mask must be one bool for each env, of shape "
                f"{self.batch_shape}; got {flags.dtype}{list(flags.shape)}"
            )
        if not isinstance(step, TimeStep):
            raise TypeError("reset_where: the order is reset_where(key, state, step, mask)")
        return self._code.reset_where(key, state, step, flags, params)

    def reset_masked(
        self, key: chex.PRNGKey, state: PipelineState, mask: jax.Array, params: Params = None
    ) -> tuple[PipelineState, TimeStep]:
        return self._code.reset_where(key, state, None, mask, self._own(params))

    @property
    def overrides_restart(self) -> bool:
        return self.runner.overrides_restart or bool(self.tunables)

    @functools.cached_property
    def tunables(self) -> dict[str, Tunable]:
        """The options whose values its state holds, by name."""
        return {} if self.is_inner else tunables_of(self.stages)

    def unwrap(self, state: PipelineState) -> State:
        layers = state.unpack()
        return self.runner.unwrap(layers.inner if isinstance(layers, Tuned) else layers)

    def close(self) -> None:
        """End the workers of the simulator outside JAX, if it has one."""
        if self.host_simulator:
            self.host_simulator.close()

    def jitted(self, fn: Callable) -> Callable:
        """`jax.jit` for a function that runs this pipeline.

        Args:
            fn: The function.
        """
        return self.host_simulator.reporting(jax.jit(fn)) if self.host_simulator else jax.jit(fn)

    def cached(self, key: Hashable, build: Callable[[], Value]) -> Value:
        """`build()`, kept with this pipeline's compiled code, among the last few.

        Args:
            key: What tells this value from the others.
            build: Makes the value if it is not kept.
        """
        return self._code.derived.get(key, build)

    @functools.cached_property
    def _code(self) -> Compiled:
        if not self.is_certain:
            return Compiled(self)
        # A suite lets its users register another env under the same name.
        key = self._identity, self.is_inner, self.innermost.structure()
        return _SHARED_CODE.get(key, lambda: Compiled(dataclasses.replace(self)))

    def _own(self, params: Params) -> Params:
        """`None` for the defaults that a user's stage hands on, so that they stay constants."""
        if not self.is_inner:
            return params
        (given, containers), (own, expected) = map(jax.tree.flatten, (params, self.default_params))
        is_same = operator.eq(containers, expected) and all(map(operator.is_, given, own))
        return None if is_same else params

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a pipeline is immutable; build another with jw.pipe")

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.recipe:
            return self.recipe.build, ()
        if self.parent:
            return Pipeline.then, (self.parent, self.stages[-1])
        return Pipeline.of, (self.source,)

    def __copy__(self) -> "Pipeline":
        return self


def refuse_hidden(source: Env, matters: Callable[[Stage], bool]) -> None:
    """Nothing can reach the stages inside a wrapper that was made by hand."""
    inner = source
    while isinstance(inner, Wrapper | Pipeline):
        for stage in inner.stages if isinstance(inner, Pipeline) else ():
            if matters(stage):
                raise _out_of_reach(stage, source)
        inner = inner.source if isinstance(inner, Pipeline) else inner.env


def _out_of_reach(what: object, source: Env) -> ValueError:
    wrapper = type(source).__name__
    return ValueError(
        f"{what} is inside {wrapper}(env), where this cannot reach it; "
        f"make the wrapper a stage, as in jw.pipe(env, {wrapper})"
    )
