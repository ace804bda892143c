"""The wrappers that `pipe` builds: one around a user's env, and one for each transform."""

import functools
from collections.abc import Callable
from typing import Any, Self

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.hints import with_hints
from jaxwrap.core.env import (
    SHARED,
    Action,
    Env,
    Layer,
    Params,
    Spec,
    State,
    Stateful,
    TimeStep,
    Wrapper,
)
from jaxwrap.core.settled import SettledTypes
from jaxwrap.core.stage import GoesBefore, Place, require_single
from jaxwrap.core.transform import Transform, TypedTransform
from jaxwrap.pipeline.state import PipelineState, nodes


class Conformed(Wrapper):
    """Anyone's env, with settled types and with its default params filled in."""

    def __init__(self, env: Env, below: Env | None = None):
        if not isinstance(getattr(env, "spec", None), Spec):
            raise ValueError("an env needs the attribute spec = jw.Spec(observation, action)")
        super().__init__(env)
        defaults = self.default_params
        if below is not None:
            defaults = None if defaults is below.default_params else defaults
            for name in SHARED:
                if getattr(self, name) is getattr(Env, name, None):  # not passed on
                    setattr(self, name, getattr(below, name))

        def filled(params: Params) -> Params:
            return defaults if params is None else params

        def reset(key: chex.PRNGKey, params: Params) -> tuple:
            return env.reset(key, filled(params))

        def step(key: chex.PRNGKey, state: State, action: Action, params: Params) -> tuple:
            return env.step(key, state, action, filled(params))

        # Jitted, so that the traces made here are reused by every later one.
        self._reset, self._step = (jax.jit(functools.partial(with_hints, f)) for f in (reset, step))
        start, advance = lambda key: self._reset(key, None), lambda *args: self._step(*args, None)
        self.mould = SettledTypes(env.spec, start, advance, "state", self.batch_shape)
        self.spec = self.mould.spec

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        return self.mould.start(*self._reset(key, params))

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        return self.mould.fit(*self._step(key, state, action, params))


class UserStage(Conformed):
    """What a function `Env -> Env` made of the pipeline `below`, whose state it holds somewhere."""

    def __init__(self, env: Env, below: Env):
        super().__init__(env, below)
        self.below = below
        if below.autoresets and self.mould.traced_step.final is None:
            raise GoesBefore("it drops the final observation, so it goes before vectorize")

    def unwrap(self, state: State) -> State:
        return self.below.unwrap(nodes(state, PipelineState)[0])

    def carry_over(self, ended: State, fresh: State) -> State:
        def is_inner(node: Any) -> bool:
            return isinstance(node, PipelineState)

        def carry(old: Any, new: Any) -> Any:
            return self.below.carry_over(old, new) if is_inner(old) else new

        return jax.tree.map(carry, ended, fresh, is_leaf=is_inner)


class Transparent(Wrapper):
    """A wrapper that commutes with transforms, so that they can run inside it."""

    def around(self, env: Env) -> Self:
        raise NotImplementedError


def transformed(env: Env, transform: Transform, place: Place) -> Env:
    """`env` seen through a transform."""
    bound = TypedTransform(transform, env.spec)
    if bound.changes_flags:
        require_single(env, "it changes when episodes end")
    return sink(env, lambda inner: Transformed(inner, bound, place))


def sink(env: Env, wrap: Callable[[Env], Env]) -> Env:
    """Wrap inside any auto-reset, where there is one observation in a step and not two."""
    return env.around(sink(env.env, wrap)) if isinstance(env, Transparent) else wrap(env)


class Transformed(Stateful):
    """Runs a transform for each environment, and starts its memory afresh with each episode."""

    def __init__(self, env: Env, bound: TypedTransform, place: Place):
        super().__init__(env)
        self.bound, self.place, self.spec = bound, place, bound.outer
        if env.autoresets and bound.reads_first_info():
            raise GoesBefore(
                "it reads the first info of an episode, which auto-reset does not report, "
                "so it goes before vectorize"
            )

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[Layer, TimeStep]:
        inner, step = self.env.reset(key, params)
        memory, step = self._each(self.bound.start, self.place.key(key), step.replace(final=None))
        return Layer(inner, memory), step.replace(
            final=step.observation if self.autoresets else None
        )

    def step(
        self, key: chex.PRNGKey, state: Layer, action: Action, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        memory, action = self._each(self.bound.act, self.place.key(key, 1), state.memory, action)
        inner, step = self.env.step(key, state.inner, action, params)
        observe = self._observe_both if self.autoresets else self.bound.observe
        memory, step = self._each(observe, self.place.key(key), memory, step)
        return Layer(inner, memory), step

    def _each(self, fn: Callable, key: chex.PRNGKey, *args: Any) -> Any:
        if self.num_envs is None:
            return fn(key, *args)
        return jax.vmap(fn)(jax.random.split(key, self.num_envs), *args)

    def _observe_both(self, key: chex.PRNGKey, memory: Any, step: TimeStep) -> tuple[Any, TimeStep]:
        """The old episode's last observation, then the new one's first if there is one."""
        last = step.replace(observation=step.final_observation, final=None)
        memory, last = self.bound.observe(key, memory, last)
        # A plain select, since gathering here would communicate if the batch is sharded.
        memory, observation = jax.tree.map(
            lambda new, old: jnp.where(step.done, new, old),
            self.bound.begin(self.place.key(key), step.observation),
            (memory, last.observation),
        )
        return memory, last.replace(observation=observation, final=last.observation)
