"""gymnax environments, in."""

from collections import OrderedDict
from typing import Any

import chex
import jax
import numpy as np

from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Box, Discrete, Space
from jaxwrap.suites.common import emitted_space, require_known, with_changes


def names() -> list[str]:
    import gymnax

    return list(gymnax.registered_envs)


def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    import gymnax

    require_known(name, names())
    return from_gymnax(gymnax.make(name, **kwargs)[0], params)


def from_gymnax(env: Any, params: Params = None) -> Pipeline:
    """A gymnax env, without its auto-reset. `params` may be a dict of changes to the defaults.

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
        if hasattr(env, "_env"):
            raise TypeError(
                f"{type(env).__name__} is a gymnax wrapper, which the raw step would bypass; "
                "pass the env inside it, and add jaxwrap's transforms"
            )
        params = with_changes(env.default_params, params)
        self.env, self.default_params = env, params
        observation, _ = jax.eval_shape(lambda key: env.reset_env(key, params), abstract_key())
        declared = from_gymnax_space(env.observation_space(params))
        self.spec = Spec(
            emitted_space(observation, declared), from_gymnax_space(env.action_space(params))
        )

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        observation, state = self.env.reset_env(key, params)
        return state, TimeStep(observation)

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        observation, state, reward, terminated, info = self.env.step_env(key, state, action, params)
        truncated = self.env.is_truncated(state, params)
        return state, TimeStep(observation, reward, terminated, truncated, info)


class DeepSea(Gymnax):
    """Its own `step` keeps two counters when it resets."""

    def restart(
        self, key: chex.PRNGKey, ended: State, params: Params = None
    ) -> tuple[State, TimeStep]:
        fresh, first = self.reset(key, params)
        kept = {name: getattr(ended, name) for name in ("total_bad_episodes", "denoised_return")}
        return fresh.replace(**kept), first
