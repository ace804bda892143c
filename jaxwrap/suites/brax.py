"""Brax environments, in."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core import options
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Box, infer
from jaxwrap.suites.common import refuse_params, require, require_known, require_raw

if TYPE_CHECKING:
    import brax.envs


def make(name: str, params: Params = None, episode_length: int = 1000, **kwargs: Any) -> Pipeline:
    envs = require("brax.envs", "brax")
    require_known(name, envs._envs)
    refuse_params(params)
    return from_brax(envs.get_environment(name, **kwargs), episode_length)


def from_brax(env: "brax.envs.Env", episode_length: int = 1000) -> Pipeline:
    """A Brax env without its training wrappers, truncated after `episode_length` steps.

    >>> from brax import envs
    >>> jw.from_brax(envs.get_environment("fast")).spec.action.shape
    (1,)
    """
    return pipe(Brax(env, episode_length))


class Timed(NamedTuple):
    state: State
    time: jax.Array


class Brax(Env):
    """`episode_length` counts the env's own steps, of which an action takes `action_repeat`."""

    def __init__(self, env: Any, episode_length: int, action_repeat: int = 1):
        training = require("brax.envs.wrappers.training", "brax")
        batching = training.VmapWrapper, training.DomainRandomizationVmapWrapper
        require_raw(env, training.AutoResetWrapper, training.EpisodeWrapper, *batching)
        self.env = env
        self.episode_length = options.whole("episode_length", episode_length)
        self.action_repeat = options.whole("action_repeat", action_repeat)
        observation = jax.eval_shape(env.reset, abstract_key()).obs
        # MJX stores the action in its state, so it must be 64 bits wide when the state is.
        action = Box(-1, 1, (env.action_size,), float)
        max_steps = math.ceil(self.episode_length / self.action_repeat)
        self.spec = Spec(infer(observation), action, max_steps=max_steps)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[Timed, TimeStep]:
        refuse_params(params)
        state = self.env.reset(key)
        return Timed(state, jnp.int32(0)), TimeStep(state.obs, info=state.metrics)

    def step(
        self, key: chex.PRNGKey, state: Timed, action: Action, params: Params = None
    ) -> tuple[Timed, TimeStep]:
        after, time = self._repeat(state.state, action), state.time + self.action_repeat
        # after.info["time_out"] is no guide: inverted_pendulum sets it when the pole falls.
        terminated, truncated = after.done != 0, time >= self.episode_length
        step = TimeStep(after.obs, after.reward, terminated, truncated, after.metrics)
        return Timed(after, time), step

    def unwrap(self, state: Timed) -> State:
        return state.state

    def _repeat(self, state: State, action: Action) -> State:
        """As in Brax's `EpisodeWrapper`: rewards add up, and the rest is the last step's."""
        if self.action_repeat == 1:
            return self.env.step(state, action)

        def advance(state: State, _: None) -> tuple[State, jax.Array]:
            state = self.env.step(state, action)
            return state, state.reward

        state, rewards = jax.lax.scan(advance, state, length=self.action_repeat)
        return state.replace(reward=rewards.sum(axis=0))
