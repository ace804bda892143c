"""Jumanji environments, in."""

from typing import Any

import chex
import jax

from jaxwrap._compiler.lanes import replace_where
from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Box, Discrete, Space
from jaxwrap.suites.common import (
    agent_ends,
    emitted_space,
    refuse_params,
    require,
    require_known,
    require_raw,
    without_time_limit,
)


def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    jumanji = require("jumanji", "jumanji")
    require_known(name, sorted(jumanji.registered_environments()))
    refuse_params(params)
    return from_jumanji(jumanji.make(name, **kwargs))


def from_jumanji(env: Any) -> Pipeline:
    """A Jumanji env. Reaching its `time_limit` is a truncation, whatever the env calls it.

    >>> import jumanji
    >>> jw.from_jumanji(jumanji.make("Snake-v1")).spec.observation.action_mask.shape
    (4,)
    """
    return pipe(Jumanji(env))


def _space(spec: Any, categories: bool) -> Space:
    if not hasattr(spec, "shape"):
        return {name: _space(child, categories) for name, child in spec._specs.items()}
    if categories and hasattr(spec, "num_values"):
        return Discrete(spec.num_values, dtype=spec.dtype)
    low, high = getattr(spec, "minimum", None), getattr(spec, "maximum", None)
    return Box(low, high, spec.shape, spec.dtype)


def _ends(step: Any) -> tuple[jax.Array, jax.Array]:
    """Whether the episode terminated, and whether each agent did."""
    stopped = step.discount == 0
    return step.last() & stopped.all(), stopped


class Jumanji(Env):
    def __init__(self, env: Any):
        require_raw(env)
        self.env = env
        _, first = jax.eval_shape(env.reset, abstract_key())
        # The observations that Jumanji calls discrete are counters, not to be made one-hot.
        declared = _space(env.observation_spec, categories=False)
        action = _space(env.action_spec, categories=True)
        self.spec = Spec(emitted_space(first.observation, declared), action)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        refuse_params(params)
        state, first = self.env.reset(key)
        return state, TimeStep(first.observation, info=first.extras or {})

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        after, step = self.env.step(state, action)
        ends = _ends(step)
        if hasattr(self.env, "time_limit"):
            # Most envs terminate at their limit, so ask whether they would have without it.
            endless = without_time_limit(self.env, "time_limit")
            ends = replace_where(step.last(), lambda: _ends(endless.step(state, action)[1]), ends)
        terminated, each = ends
        info = dict(step.extras or {}) | (agent_ends(each, step.last()) if each.ndim else {})
        truncated = step.last() & ~terminated
        return after, TimeStep(step.observation, step.reward, terminated, truncated, info)
