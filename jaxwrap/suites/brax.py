"""Brax environments, in."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core import options
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.model import fitted_model
from jaxwrap.core.spec import Spec
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Box, infer
from jaxwrap.suites.common import require, require_known, require_raw
from jaxwrap.suites.drawing import no_renderer
from jaxwrap.suites.model_use import ModelUse
from jaxwrap.suites.physics import changed_fields, changed_model, movable, with_model

if TYPE_CHECKING:
    import brax.envs


def make(name: str, params: Params = None, episode_length: int = 1000, **kwargs: Any) -> Pipeline:
    envs = require("brax.envs", "brax")
    require_known(name, envs._envs)
    return from_brax(envs.get_environment(name, **kwargs), episode_length, params)


def from_brax(env: "brax.envs.Env", episode_length: int = 1000, params: Params = None) -> Pipeline:
    """A Brax env without its training wrappers, truncated after `episode_length` steps.

    Args:
        env: The env, which is never changed. Its `sys` becomes the default params.
        episode_length: The time limit.
        params: Another `System`, or a dict of changes such as `{"gravity": [0, 0, -1.6]}`.

    >>> from brax import envs
    >>> jw.from_brax(envs.get_environment("fast")).spec.action.shape
    (1,)
    """
    return pipe(Brax(env, episode_length, params))


class Timed(NamedTuple):
    state: State
    time: jax.Array


class Brax(Env):
    """`episode_length` counts the env's own steps, of which an action takes `action_repeat`."""

    model_attribute = "sys"

    def __init__(self, env: Any, episode_length: int, params: Params, action_repeat: int = 1):
        training = require("brax.envs.wrappers.training", "brax")
        batching = training.VmapWrapper, training.DomainRandomizationVmapWrapper
        require_raw(env, training.AutoResetWrapper, training.EpisodeWrapper, *batching)
        self.env = env
        self.episode_length = options.whole("episode_length", episode_length)
        self.action_repeat = options.whole("action_repeat", action_repeat)
        if (own := vars(env.unwrapped).get(self.model_attribute)) is not None:
            self.model_type = type(own)
            self.check_model_changes = self.use = ModelUse(env, self.model_attribute)
            model = changed_model(own, params)
            if params is not None:
                self.use(changed_fields(own, model))
            self.default_params = params = movable(model)
        observation = jax.eval_shape(self._under(params).reset, abstract_key()).obs
        # MJX stores the action in its state, so it must be 64 bits wide when the state is.
        action = Box(-1, 1, (env.action_size,), float)
        max_steps = math.ceil(self.episode_length / self.action_repeat)
        self.spec = Spec(infer(observation), action, max_steps=max_steps)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[Timed, TimeStep]:
        state = self._under(params).reset(key)
        return Timed(state, jnp.int32(0)), TimeStep(state.obs, info=state.metrics)

    def step(
        self, key: chex.PRNGKey, state: Timed, action: Action, params: Params = None
    ) -> tuple[Timed, TimeStep]:
        after = self._repeat(self._under(params), state.state, action)
        time = state.time + self.action_repeat
        # after.info["time_out"] is no guide: inverted_pendulum sets it when the pole falls.
        terminated, truncated = after.done != 0, time >= self.episode_length
        step = TimeStep(after.obs, after.reward, terminated, truncated, after.metrics)
        return Timed(after, time), step

    def unwrap(self, state: Timed) -> State:
        return state.state

    @property
    def can_render(self) -> bool:
        has_no_body = isinstance(self.env.unwrapped, require("brax.envs", "brax").fast.Fast)
        return hasattr(self.env, "render") and not has_no_body

    def render(self, state: State, **options: Any) -> chex.Array:
        return self.render_all([state], **options)[0]

    def render_all(self, states: Sequence[State], **options: Any) -> Sequence[chex.Array]:
        if not self.can_render:
            raise no_renderer("Brax", self.env)
        try:
            return self.env.render([self.drawn_part(state) for state in states], **options)
        except require("mujoco", "brax").FatalError as error:
            raise RuntimeError(
                f"MuJoCo cannot draw: {error}. With no screen, set MUJOCO_GL=egl before Python "
                "starts, and install EGL, as with: apt install libegl1 libgl1-mesa-dri"
            ) from error

    def drawn_part(self, state: State) -> State:
        return state.pipeline_state

    def _under(self, params: Params) -> Any:
        """The suite's env with these params as its model."""
        if params is None:
            return self.env
        if self.default_params is None:
            raise ValueError(
                f"this env has no params, since it keeps no model in {self.model_attribute!r}; "
                "give its options as keywords to jw.make"
            )
        model = fitted_model(self.default_params, params)
        if changed_fields(self.default_params, model):
            self.use.require_reached()
        return with_model(self.env, self.model_attribute, model)

    def _repeat(self, env: Any, state: State, action: Action) -> State:
        """As in Brax's `EpisodeWrapper`: rewards add up, and the rest is the last step's."""
        if self.action_repeat == 1:
            return env.step(state, action)

        def advance(state: State, _: None) -> tuple[State, jax.Array]:
            state = env.step(state, action)
            return state, state.reward

        state, rewards = jax.lax.scan(advance, state, length=self.action_repeat)
        return state.replace(reward=rewards.sum(axis=0))
