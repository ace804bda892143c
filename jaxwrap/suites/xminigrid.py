"""XLand-MiniGrid environments, in."""

from typing import TYPE_CHECKING, Any

import chex
import jax

from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.spec import Spec, StepLimit
from jaxwrap.envs.limits import episode_length
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Box, Discrete, infer
from jaxwrap.suites.common import require, require_known, require_raw, with_changes

if TYPE_CHECKING:
    from xminigrid.environment import Environment


def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    xminigrid = require("xminigrid", "xminigrid")
    require_known(name, xminigrid.registered_environments())
    env, defaults = xminigrid.make(name, **kwargs)
    return from_xminigrid(env, with_changes(defaults, params))


def from_xminigrid(env: "Environment", params: Params) -> Pipeline:
    """An XLand-MiniGrid env, with the params that say which task it is.

    Args:
        env: The env, without an auto-reset wrapper.
        params: The default params.

    >>> import xminigrid
    >>> jw.from_xminigrid(*xminigrid.make("MiniGrid-Empty-5x5")).spec.observation
    Box(0, [12, 11], (7, 7, 2), uint8)
    """
    return pipe(XMiniGrid(env, params))


class XMiniGrid(Env):
    def __init__(self, env: Any, params: Params):
        wrappers = require("xminigrid.wrappers", "xminigrid")
        require_raw(env, wrappers.GymAutoResetWrapper, wrappers.DmEnvAutoResetWrapper)
        constants = require("xminigrid.core.constants", "xminigrid")
        self.env, self.default_params = env, params
        first = jax.eval_shape(lambda key: env.reset(params, key), abstract_key())
        # The suite declares no bounds, but each cell in view is a tile and a colour.
        view = Box(shape=(params.view_size, params.view_size, 2), dtype="uint8")
        tiles = view.replace(high=[constants.NUM_TILES - 1, constants.NUM_COLORS - 1])
        observation = jax.tree.map(lambda x: tiles if x == view else x, infer(first.observation))
        self.spec = Spec(
            observation,
            Discrete(env.num_actions(params)),
            max_steps=episode_length(params.max_steps),
            step_limit=StepLimit("max_steps"),
        )

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        state = self.env.reset(params, key)
        return state, TimeStep(state.observation)

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        state = self.env.step(params, state, action)
        terminated = state.last() & (state.discount == 0)
        truncated = (state.last() & ~terminated) | (state.state.step_num >= params.max_steps)
        return state, TimeStep(state.observation, state.reward, terminated, truncated)

    def render(self, state: State, **options: Any) -> chex.Array:
        return self.env.render(
            self.default_params.replace(render_mode="rgb_array"), state, **options
        )
