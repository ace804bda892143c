"""Craftax environments, in."""

from typing import Any

import chex

from jaxwrap.core.env import Action, Params, State, TimeStep
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.suites.common import NEVER, require, require_known
from jaxwrap.suites.gymnax import Gymnax

_NAMES = (
    "Craftax-Symbolic-v1",
    "Craftax-Pixels-v1",
    "Craftax-Classic-Symbolic-v1",
    "Craftax-Classic-Pixels-v1",
)


def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    suite = require("craftax.craftax_env", "craftax")
    require_known(name, _NAMES)
    # Craftax's factory passes no options on, so it serves only to find the class.
    kind = type(suite.make_craftax_env_from_name(name, auto_reset=False))
    return from_craftax(kind(**kwargs), params)


def from_craftax(env: Any, params: Params = None) -> Pipeline:
    """A Craftax env, without its auto-reset. `params` may be a dict of changes to the defaults.

    >>> import contextlib
    >>> with contextlib.redirect_stdout(None):
    ...     from craftax.craftax_env import make_craftax_env_from_name
    ...     env = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=False)
    >>> with jax.enable_x64(False):  # the default, which Craftax needs
    ...     jw.from_craftax(env, {"max_timesteps": 500}).spec.action
    Discrete(17)
    """
    return pipe(Craftax(env, params))


class Craftax(Gymnax):
    """Craftax has gymnax's interface, but its `done` includes the time-out."""

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        observation, state, reward, _, info = self.env.step_env(key, state, action, params)
        terminated = self.env.is_terminal(state, params.replace(max_timesteps=NEVER))
        truncated = state.timestep >= params.max_timesteps
        return state, TimeStep(observation, reward, terminated, truncated, info)
