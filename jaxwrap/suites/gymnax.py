"""gymnax environments, in."""

import dataclasses
from collections import OrderedDict
from typing import TYPE_CHECKING, Any

import chex
import jax
import numpy as np

from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.spec import Spec, StepLimit
from jaxwrap.envs.limits import episode_length
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Box, Discrete, Space
from jaxwrap.suites.common import emitted_space, require_known, require_raw_step, with_changes
from jaxwrap.suites.drawing import no_renderer
from jaxwrap.suites.gymnax_frames import gymnax_renderer

if TYPE_CHECKING:
    from gymnax.environments.environment import Environment

RAW_METHODS = {"step": "step_env", "reset": "reset_env"}


def names() -> list[str]:
    import gymnax

    return list(gymnax.registered_envs)


def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    import gymnax

    require_known(name, names())
    return from_gymnax(gymnax.make(name, **kwargs)[0], params)


def from_gymnax(env: "Environment", params: Params = None) -> Pipeline:
    """A gymnax env, without its auto-reset.

    Args:
        env: The env, without gymnax's wrappers.
        params: The default params, or a dict of changes to the env's own.

    >>> import gymnax
    >>> env, params = gymnax.make("CartPole-v1")
    >>> jw.from_gymnax(env, params).spec.action
    Discrete(2)
    """
    if isinstance(env, tuple):
        raise TypeError(
            "gymnax.make returns (env, params); call jw.from_gymnax(*gymnax.make(name))"
        )
    from gymnax.environments import bsuite

    require_raw_step(env, RAW_METHODS, "gymnax")
    return pipe((DeepSea if isinstance(env, bsuite.DeepSea) else Gymnax)(env, params))


def from_gymnax_space(space: Any) -> Space:
    """A gymnax space, or one of a suite that copies those classes."""
    if hasattr(space, "spaces"):
        if isinstance(space.spaces, dict):
            return OrderedDict((k, from_gymnax_space(v)) for k, v in space.spaces.items())
        return tuple(map(from_gymnax_space, space.spaces))
    if hasattr(space, "n"):
        return Discrete(space.n)
    if hasattr(space, "num_categories"):
        return Discrete(space.num_categories)
    high = space.high
    if np.issubdtype(space.dtype, np.uint8):  # STORM declares bytes of up to 1e9
        high = np.minimum(high, 255)
    return Box(space.low, high, space.shape, space.dtype)


class Gymnax(Env):
    def __init__(self, env: Any, params: Params):
        params = _with_floats(env.default_params, with_changes(env.default_params, params))
        self.env, self.default_params = env, params
        observation, _ = jax.eval_shape(lambda key: env.reset_env(key, params), abstract_key())
        declared = self.corrected(from_gymnax_space(env.observation_space(params)))
        limit = self.limit_param()
        self.spec = Spec(
            emitted_space(observation, declared),
            from_gymnax_space(env.action_space(params)),
            max_steps=episode_length(getattr(params, limit)) if limit else None,
            step_limit=StepLimit(limit),
        )

    def limit_param(self) -> str | None:
        """The field of the params that truncates episodes, unless the env has its own rule."""
        from gymnax.environments.environment import Environment

        is_usual = type(self.env).is_truncated is Environment.is_truncated
        return "max_steps_in_episode" if is_usual else None

    def corrected(self, declared: Space) -> Space:
        """The declared observation space, widened where the suite's own envs leave it."""
        from gymnax.environments import bsuite, misc

        env, params = self.env, self.default_params
        known = bsuite.MemoryChain, misc.BernoulliBandit, misc.GaussianBandit, misc.MetaMaze
        if not (isinstance(env, known) and isinstance(declared, Box)):
            return declared
        low, high = declared.low.copy(), declared.high.copy()
        if isinstance(env, bsuite.MemoryChain):  # its bits are -1 and 1
            return declared.replace(low=np.minimum(low, -1))
        # The others show the last reward, and end with a clock.
        if isinstance(env, misc.BernoulliBandit):
            elapsed = params.max_steps_in_episode / params.t_max
            if params.normalize_time and elapsed > 1:
                high[-1] = np.ceil(params.min_lim + elapsed * (params.max_lim - params.min_lim))
            return declared.replace(high=high)
        if isinstance(env, misc.GaussianBandit):
            low[0], high[0] = -np.inf, np.inf
        else:
            rewards = 0, params.reward, params.punishment, params.reward + params.punishment
            low[-2], high[-2] = min(rewards), max(1, *rewards)
        if params.normalize_time:
            low[-1] = -1
        return declared.replace(low=low, high=high)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        observation, state = self.env.reset_env(key, params)
        return state, TimeStep(observation)

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        observation, state, reward, terminated, info = self.env.step_env(key, state, action, params)
        truncated = self.env.is_truncated(state, params)
        return state, TimeStep(observation, reward, terminated, truncated, info)

    @property
    def can_render(self) -> bool:
        return gymnax_renderer(self.env) is not None

    def render(self, state: State, **options: Any) -> chex.Array:
        if (draw := gymnax_renderer(self.env)) is None:
            raise no_renderer("gymnax", self.env)
        params = with_changes(self.default_params, options.pop("params", None))
        return draw(self.env, state, params, **options)


class DeepSea(Gymnax):
    """Its own `step` keeps two counters when it resets."""

    def restart(
        self, key: chex.PRNGKey, ended: State, params: Params = None
    ) -> tuple[State, TimeStep]:
        fresh, first = self.reset(key, params)
        kept = {name: getattr(ended, name) for name in ("total_bad_episodes", "denoised_return")}
        return fresh.replace(**kept), first


def _with_floats(defaults: Params, params: Params) -> Params:
    """Whole numbers as floats where the defaults are, since `lax.select` does not promote."""
    if not dataclasses.is_dataclass(defaults):
        return params
    floats = [name for name, value in vars(defaults).items() if type(value) is float]
    whole = [name for name in floats if type(getattr(params, name, None)) is int]
    changes = {name: float(getattr(params, name)) for name in whole}
    return dataclasses.replace(params, **changes) if changes else params
