"""A user's function or class `Env -> Env`, lifted to a stage."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import chex
import jax

from jaxwrap._compiler.pinned import Rebuildable
from jaxwrap.core.env import Env, Params, State, TimeStep
from jaxwrap.core.errors import NeedsSingleEnv
from jaxwrap.core.stage import Stage, StageContext
from jaxwrap.core.wrapper import Wrapper, inner_state, masked_reset, reset_as_restart
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.state import PipelineState, nodes
from jaxwrap.pipeline.typed_env import TypedEnv

_DEFAULT_RESTARTS = Env.restart, Wrapper.restart, Pipeline.restart


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FunctionStage(Stage):
    fn: Callable[[Any], Env]

    def wrap(self, env: Env, context: StageContext) -> Env:
        below = dataclasses.replace(context.below, is_inner=True)
        try:
            wrapped = self.fn(below)
        except TypeError as error:
            error.add_note(
                "A function stage gets the env. For observations, use jw.map_observation."
            )
            raise
        if not isinstance(wrapped, Env):
            raise TypeError(f"a function stage must return a jw.Env, got {type(wrapped).__name__}")
        if isinstance(wrapped, Pipeline) and any(link is below for link in wrapped.lineage()):
            return dataclasses.replace(wrapped, is_inner=False)  # it only added stages

        built = _Wrapped(self.fn, wrapped, below)

        def again() -> Hashable:
            return _Wrapped(self.fn, self.fn(below), below).structure()

        check = Rebuildable(repr(self), built.structure, again)
        if (first := context.once(lambda: check)) is not check:
            first.require_unchanged()
        return built

    def __call__(self, env: Env) -> Env:
        return self.fn(env)

    def __repr__(self) -> str:
        if self.recipe:
            return self.recipe.text()
        fn = self.fn.func if isinstance(self.fn, functools.partial) else self.fn
        return getattr(fn, "__name__", type(fn).__name__)


class _Wrapped(TypedEnv):
    """What `fn` made of the pipeline `below`, whose state it holds somewhere in its own."""

    def __init__(self, fn: Callable[[Any], Env], env: Env, below: Pipeline):
        # An env that is no Wrapper has no self.env to stand in for, so it is made anew for that.
        passes_on = below.overrides_restart and type(env).restart is Env.restart
        restart = functools.partial(reset_as_restart, fn, below) if passes_on else None
        super().__init__(env, below, restart)
        self.fn, self.below = fn, below
        if below.autoresets and self.types.traced_step.final is None:
            raise NeedsSingleEnv("it drops the final observation, so it goes before vectorize")
        if below.autoresets and type(env).restart not in _DEFAULT_RESTARTS:
            raise NeedsSingleEnv(
                "it has a restart of its own, which the auto-reset inside it would never call, "
                "so it goes before vectorize and autoreset"
            )

    def reset_masked(
        self, key: chex.PRNGKey, state: State, mask: jax.Array, params: Params = None
    ) -> tuple[State, TimeStep]:
        if isinstance(self.env, Wrapper) or self.below.num_envs is None:
            return super().reset_masked(key, state, mask, params)
        self._reset.require_unchanged()
        return self.types.start(*masked_reset(self.fn, self.below, key, state, mask, params))

    def unwrap(self, state: State) -> State:
        if type(self.env).unwrap not in (Env.unwrap, Wrapper.unwrap):
            return self.env.unwrap(state)
        held = nodes(state, PipelineState)
        return self.below.unwrap(held[self._stepped if len(held) > 1 else 0])

    @functools.cached_property
    def _stepped(self) -> int:
        """Which of several inner states is the live one."""
        around = self.env.around if isinstance(self.env, Wrapper) else self.fn
        positions: list[int] = []

        def find(state: State) -> None:
            held = nodes(state, PipelineState)
            live = inner_state(around, self.below, state, held[0], self.default_params)
            positions.extend(index for index, each in enumerate(held) if each is live)

        jax.eval_shape(find, self.types.state)
        return positions[0]
