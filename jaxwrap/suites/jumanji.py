"""Jumanji environments, in."""

from typing import TYPE_CHECKING, Any

import chex
import jax

from jaxwrap._compiler.lanes import replace_where
from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.envs.limits import episode_length
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Box, Discrete, Space
from jaxwrap.suites.common import (
    agent_ends,
    agent_names,
    emitted_space,
    mask_if_any,
    refuse_params,
    require,
    require_known,
    require_raw,
    without_time_limit,
)
from jaxwrap.suites.drawing import figure_pixels

if TYPE_CHECKING:
    import jumanji


def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    jumanji = require("jumanji", "jumanji")
    require_known(name, sorted(jumanji.registered_environments()))
    refuse_params(params)
    return from_jumanji(jumanji.make(name, **kwargs))


def from_jumanji(env: "jumanji.Environment") -> Pipeline:
    """A Jumanji env. Reaching its `time_limit` is a truncation, whatever the env calls it.

    Args:
        env: The env, without Jumanji's auto-reset and batching wrappers.

    >>> import jumanji
    >>> jw.from_jumanji(jumanji.make("Snake-v1")).spec.observation.action_mask.shape
    (4,)
    """
    return pipe(Jumanji(env))


def _space(spec: Any, categories: bool) -> Space:
    from jumanji import specs

    if not isinstance(spec, specs.Array):
        return {name: _space(child, categories) for name, child in spec._specs.items()}
    if categories and isinstance(spec, specs.DiscreteArray | specs.MultiDiscreteArray):
        return Discrete(spec.num_values, dtype=spec.dtype)
    if isinstance(spec, specs.BoundedArray):
        return Box(spec.minimum, spec.maximum, spec.shape, spec.dtype)
    return Box(shape=spec.shape, dtype=spec.dtype)


def _declared(env: Any) -> tuple[Space, Space]:
    """The observation and action spaces, corrected where the suite's own envs declare wrongly."""
    from jumanji import environments

    # The observations that Jumanji calls discrete are counters, not to be made one-hot.
    observation = _space(env.observation_spec, categories=False)
    action, game = _space(env.action_spec, categories=True), env.unwrapped
    fields = observation if isinstance(observation, dict) else {}  # a wrapper may change them
    if isinstance(game, environments.Snake | environments.Tetris) and "step_count" in fields:
        fields["step_count"] = fields["step_count"].replace(high=game.time_limit)
    if isinstance(game, environments.TSP) and "position" in fields:
        fields["position"] = fields["position"].replace(low=-1)  # before the first city
    if isinstance(game, environments.MultiCVRP) and env.action_spec is game.action_spec:
        action = Discrete(action.high, dtype=action.dtype)  # it gives the count as the maximum
    return observation, action


def _num_agents(env: Any, first: Any) -> int:
    from jumanji import environments

    teams = (
        environments.Cleaner,
        environments.MMST,
        environments.MultiCVRP,
        environments.RobotWarehouse,
    )
    return env.action_spec.shape[0] if isinstance(env.unwrapped, teams) else first.discount.size


def _agent_fields(env: Any) -> tuple[str, ...] | None:
    """Shapes will not tell: by default Connector has ten agents, and a shared grid of ten rows."""
    from jumanji import environments as games

    vehicles = tuple(f"vehicles/{name}" for name in ("coordinates", "local_times", "capacities"))
    known = {
        games.Cleaner: ("agents_locations",),
        games.Connector: (),
        games.LevelBasedForaging: ("agents_view",),
        games.MMST: ("positions",),
        games.MultiCVRP: vehicles,
        games.RobotWarehouse: ("agents_view",),
        games.SearchAndRescue: ("searcher_views", "positions"),
    }
    return next((paths for game, paths in known.items() if isinstance(env.unwrapped, game)), None)


def _ends(step: Any) -> tuple[jax.Array, jax.Array]:
    """Whether the episode terminated, and whether each agent did."""
    stopped = step.discount == 0
    return step.last() & stopped.all(), stopped


def _may_be_out_of_time(env: Any, state: State) -> jax.Array | bool:
    """Of the games that often end early, the clock tells."""
    from jumanji import environments as games

    clocked = games.Cleaner, games.Maze, games.PacMan, games.Snake, games.Tetris
    return state.step_count >= env.time_limit if type(env) in clocked else True


class Jumanji(Env):
    def __init__(self, env: Any):
        wrappers = require("jumanji.wrappers", "jumanji")
        batching = wrappers.VmapWrapper, wrappers.VmapAutoResetWrapper
        require_raw(env, wrappers.AutoResetWrapper, *batching)
        self.env, self.time_limit = env, getattr(env, "time_limit", None)
        _, first = jax.eval_shape(env.reset, abstract_key())
        declared, action = _declared(env)
        observation = emitted_space(first.observation, declared)
        self.spec = Spec(
            observation,
            action,
            max_steps=episode_length(self.time_limit),
            agents=agent_names(_num_agents(env, first)),
            action_mask=mask_if_any(observation, action),
            agent_fields=_agent_fields(env),
        )

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        refuse_params(params)
        state, first = self.env.reset(key)
        return state, TimeStep(first.observation, info=first.extras or {})

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        after, step = self.env.step(state, action)
        ends = _ends(step)
        if self.time_limit is not None:
            # Most envs terminate at their limit, so ask whether they would have without it.
            endless = without_time_limit(self.env, "time_limit")
            in_doubt = step.last() & _may_be_out_of_time(self.env, after)
            ends = replace_where(in_doubt, lambda: _ends(endless.step(state, action)[1]), ends)
        terminated, each = ends
        info = dict(step.extras or {}) | (agent_ends(each, step.last()) if each.ndim else {})
        truncated = step.last() & ~terminated
        return after, TimeStep(step.observation, step.reward, terminated, truncated, info)

    def render(self, state: State, **options: Any) -> chex.Array:
        return figure_pixels(lambda: self.env.render(state), **({"dpi": 50} | options))
