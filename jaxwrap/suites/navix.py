"""NAVIX environments, in."""

from typing import TYPE_CHECKING, Any

import chex
import jax
import numpy as np

from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.envs.limits import episode_length
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Box, Discrete
from jaxwrap.suites.common import (
    emitted_space,
    refuse_params,
    require,
    require_known,
    require_raw_step,
)

if TYPE_CHECKING:
    import navix


def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    navix = require("navix", "navix")
    require_known(name, navix.registry())
    refuse_params(params)
    return from_navix(navix.make(name, **kwargs))


def from_navix(env: "navix.Environment") -> Pipeline:
    """A NAVIX env, without its auto-reset.

    Args:
        env: The env, as from `navix.make`.

    >>> import navix
    >>> with jax.enable_x64(False):  # the default, which NAVIX needs
    ...     env = navix.make("Navix-Empty-5x5-v0", observation_fn=navix.observations.rgb)
    ...     jw.from_navix(env).spec.observation
    Box(0, 255, (40, 40, 3), uint8)
    """
    require_raw_step(env, {"step": "_step"}, "navix")
    return pipe(Navix(env))


def _box(space: Any) -> Box:
    """NAVIX calls its grids and images discrete, but they are not to be made one-hot."""
    return Box(space.minimum, space.maximum, space.shape, space.dtype)


def _declared_observation(env: Any) -> Box:
    """The declared space, widened to every tag that NAVIX's own grids can hold."""
    from navix import entities, observations

    declared = _box(env.observation_space)
    categorical = observations.categorical, observations.categorical_first_person
    if env.observation_fn in categorical:
        declared = declared.replace(low=-1)  # a wall
    if env.observation_fn in (*categorical, observations.symbolic):
        declared = declared.replace(high=np.maximum(declared.high, int(entities.EntityIds.PLAYER)))
    return declared


class Navix(Env):
    def __init__(self, env: Any):
        self.env = env
        first = jax.eval_shape(lambda key: env.reset(key), abstract_key())
        observation = emitted_space(first.observation, _declared_observation(env))
        action = Discrete(int(env.action_space.maximum) + 1)
        reward, max_steps = _box(env.reward_space), episode_length(env.max_steps)
        self.spec = Spec(observation, action, reward, max_steps=max_steps)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        refuse_params(params)
        state = self.env.reset(key)
        return state, TimeStep(state.observation, info=state.info)

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        state = self.env._step(state, action)  # `step` traces a reset, even if that is disabled
        terminated = state.is_termination()
        truncated = state.is_truncation() | (state.t >= self.env.max_steps)
        return state, TimeStep(state.observation, state.reward, terminated, truncated, state.info)

    def render(self, state: State, **options: Any) -> chex.Array:
        return jax.jit(require("navix", "navix").observations.rgb)(state.state, **options)
