"""An emulator that can play several frames in one call, which is faster than one by one."""

import chex
import jax

from jaxwrap.core.env import Action, Env, State, TimeStep
from jaxwrap.pipeline.typed_env import TypedEnv

IDLE = -(2**31)
"""Presses nothing on a console, even in a game that has no action for that."""


class Console(Env):
    def play(
        self, keys: chex.PRNGKey, state: State, action: Action, lives: jax.Array, gray: bool
    ) -> tuple[State, TimeStep]:
        """What `atari_preprocessing` makes of a step for each key, before it fires and resizes."""
        raise NotImplementedError


def console_of(env: Env) -> Console | None:
    """The console that an env is, if it has no stages yet."""
    return env.source if isinstance(env, TypedEnv) and isinstance(env.source, Console) else None
