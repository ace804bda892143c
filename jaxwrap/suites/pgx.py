"""Pgx games, in."""

from typing import TYPE_CHECKING, Any

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Discrete
from jaxwrap.suites.common import (
    agent_ends,
    agent_names,
    emitted_space,
    mask_if_any,
    refuse_params,
    require,
    require_known,
)
from jaxwrap.suites.drawing import svg_pixels

if TYPE_CHECKING:
    import pgx

_FREEWAY_STEPS = 2501  # its timer runs from 2,500 to below zero


def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    pgx = require("pgx", "pgx")
    require_known(name, pgx.available_envs())
    refuse_params(params)
    if kwargs:
        raise TypeError("pgx.make has no options; build the game, and pass it to jw.from_pgx")
    return from_pgx(pgx.make(name))


def from_pgx(env: "pgx.Env") -> Pipeline:
    """A Pgx game. Each step is one move by `current_player`, and rewards every player.

    Args:
        env: The game, as from `pgx.make`.

    >>> import pgx
    >>> spec = jw.from_pgx(pgx.make("kuhn_poker")).spec
    >>> list(spec.observation), spec.reward.shape
    (['action_mask', 'current_player', 'observation'], (2,))
    """
    return pipe(Pgx(env))


class Pgx(Env):
    def __init__(self, env: Any):
        self.env, self.is_freeway = env, env.id == "minatar-freeway"
        first = jax.eval_shape(env.init, abstract_key())
        declared = {"current_player": Discrete(env.num_players)}
        action = Discrete(first.legal_action_mask.size)
        observation = emitted_space(self._observe(first), declared)
        self.spec = Spec(
            observation,
            action,
            max_steps=_FREEWAY_STEPS if self.is_freeway else None,
            agents=agent_names(env.num_players, "player"),
            action_mask=mask_if_any(observation, action),
        )

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        refuse_params(params)
        state = self.env.init(key)
        return state, TimeStep(self._observe(state))

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        state = self.env.step(state, action, key)
        terminated, truncated = state.terminated, state.truncated
        if self.is_freeway:  # its only end is its timer
            terminated, truncated = False, terminated | truncated
        step = TimeStep(self._observe(state), state.rewards, terminated, truncated)
        if self.env.num_players == 1:
            return state, step.replace(reward=state.rewards[0])
        each = jnp.broadcast_to(terminated, state.rewards.shape)
        return state, step.replace(info=agent_ends(each, step.done))

    def render(self, state: State, **options: Any) -> chex.Array:
        return svg_pixels(state.to_svg(**options))

    def _observe(self, state: State) -> dict[str, Any]:
        observation = {"observation": state.observation, "action_mask": state.legal_action_mask}
        if self.env.num_players > 1:
            observation["current_player"] = state.current_player
        return observation
