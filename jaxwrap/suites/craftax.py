"""Craftax environments, in."""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import chex
import jax
import jax.numpy as jnp

from jaxwrap.core.env import Action, Params, State, TimeStep
from jaxwrap.envs.limits import NEVER
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Space
from jaxwrap.suites.common import require, require_known, require_raw_step
from jaxwrap.suites.gymnax import RAW_METHODS, Gymnax

if TYPE_CHECKING:
    from craftax.environment_base.environment_bases import EnvironmentNoAutoReset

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


def from_craftax(env: "EnvironmentNoAutoReset", params: Params = None) -> Pipeline:
    """A Craftax env, without its auto-reset.

    Args:
        env: The env, made with `auto_reset=False`.
        params: The default params, or a dict of changes to the env's own.

    >>> import contextlib
    >>> with contextlib.redirect_stdout(None):
    ...     from craftax.craftax_env import make_craftax_env_from_name
    ...     env = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=False)
    >>> with jax.enable_x64(False):  # the default, which Craftax needs
    ...     jw.from_craftax(env, {"max_timesteps": 500}).spec.action
    Discrete(17)
    """
    require_raw_step(env, RAW_METHODS, "craftax")
    return pipe(Craftax(env, params))


class Craftax(Gymnax):
    """Craftax has gymnax's interface, but its `done` includes the time-out."""

    def limit_param(self) -> str:
        return "max_timesteps"

    def corrected(self, declared: Space) -> Space:
        # Importing the full game loads its textures, so look only if it is there already.
        full = sys.modules.get("craftax.craftax.envs.craftax_symbolic_env")
        if not full or not isinstance(
            self.env, full.CraftaxSymbolicEnv | full.CraftaxSymbolicEnvNoAutoReset
        ):
            return declared
        high = declared.high.copy()
        high[-full.get_inventory_obs_shape() :] = 2.5  # an enchantment shows as 2, full mana as 2.1
        return declared.replace(high=high)

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        observation, state, reward, done, info = self.env.step_env(key, state, action, params)
        truncated = state.timestep >= params.max_timesteps
        ends_anyway = self.env.is_terminal(state, params.replace(max_timesteps=NEVER))
        terminated = jnp.where(truncated, ends_anyway, done)
        if "discount" in info:  # Craftax's is 0 at a time-out too
            info = info | {"discount": jnp.where(truncated & ~terminated, 1, info["discount"])}
        return state, TimeStep(observation, reward, terminated, truncated, info)

    @property
    def can_render(self) -> bool:
        return True

    def render(self, state: State, **options: Any) -> chex.Array:
        classic = require("craftax.craftax_classic.envs.craftax_state", "craftax")
        game = "craftax_classic" if isinstance(state, classic.EnvState) else "craftax"
        return _renderer(game, **options)(state).astype(jnp.uint8)


@functools.cache
def _renderer(game: str, block_pixel_size: int = 16) -> Callable[[State], jax.Array]:
    renderer = require(f"craftax.{game}.renderer", "craftax")
    if block_pixel_size not in (sizes := list(renderer.load_all_textures())):
        raise ValueError(f"block_pixel_size must be one of {sizes}, got {block_pixel_size}")
    return jax.jit(renderer.make_craftax_pixel_renderer(block_pixel_size))
