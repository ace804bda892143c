"""JaxMARL environments, in."""

import contextlib
import math
import sys
from collections import OrderedDict
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.lanes import replace_where
from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.envs.limits import episode_length
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Discrete
from jaxwrap.suites.common import (
    agent_ends,
    emitted_space,
    mask_if_any,
    refuse_params,
    require,
    require_known,
    require_raw_step,
    without_time_limit,
)
from jaxwrap.suites.drawing import no_renderer
from jaxwrap.suites.gymnax import from_gymnax_space
from jaxwrap.suites.jaxmarl_frames import jaxmarl_renderer

if TYPE_CHECKING:
    from jaxmarl.environments import MultiAgentEnv

# These reset inside their raw step unless they are told not to.
_MABRAX = ("ant_4x2", "halfcheetah_6x1", "hopper_3x1", "humanoid_9|8", "walker2d_2x3")

Ends = tuple[jax.Array, OrderedDict]
"""Whether the episode ended, and whether each agent did."""


def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    jaxmarl = _jaxmarl()
    require_known(name, jaxmarl.registered_envs)
    refuse_params(params)
    if name in _MABRAX:
        kwargs.setdefault("auto_reset", False)
    return from_jaxmarl(jaxmarl.make(name, **kwargs))


def from_jaxmarl(env: "MultiAgentEnv") -> Pipeline:
    """A JaxMARL env, without its auto-reset. Everything per agent is in `env.agents` order.

    Args:
        env: The env, without JaxMARL's wrappers.

    >>> import contextlib
    >>> with contextlib.redirect_stdout(None):
    ...     import jaxmarl
    >>> list(jw.from_jaxmarl(jaxmarl.make("switch_riddle")).spec.reward)
    ['agent_0', 'agent_1', 'agent_2']
    """
    require_raw_step(env, {"step": "step_env"}, "jaxmarl", "jaxrobotarium")
    if getattr(env, "auto_reset", False):
        raise ValueError(f"{type(env).__name__} resets itself; build it with auto_reset=False")
    suite = _jaxmarl().environments
    if isinstance(env, suite.CoinGame | suite.InTheGrid | suite.InTheGrid_2p | suite.InTheMatrix):
        return pipe(RepeatedGame(env))
    if suite.MABRAX_AVAILABLE and isinstance(env, suite.mabrax.mabrax_env.MABraxEnv):
        return pipe(MABrax(env))
    return pipe(JaxMARL(env))


def _jaxmarl() -> ModuleType:
    # Importing JaxMARL points both streams at the terminal, which would silence a notebook.
    with contextlib.redirect_stdout(sys.stdout), contextlib.redirect_stderr(sys.stderr):
        return require("jaxmarl", "jaxmarl")


class JaxMARL(Env):
    def __init__(self, env: Any):
        self.env, self.suite = env, _jaxmarl().environments
        declared = jax.tree.map(
            from_gymnax_space, {a: env.observation_space(a) for a in env.agents}
        )
        action = OrderedDict((a, from_gymnax_space(env.action_space(a))) for a in env.agents)
        self.discrete = all(isinstance(space, Discrete) for space in action.values())
        _, first = jax.eval_shape(self.reset, abstract_key())
        observation = emitted_space(first.observation, declared)
        self.spec = Spec(
            observation,
            action,
            max_steps=episode_length(self._limit()),
            agents=tuple(map(str, env.agents)),
            action_mask=mask_if_any(observation, action),
        )

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        refuse_params(params)
        observation, state = self.env.reset(key)
        return state, TimeStep(self._observe(observation, state))

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        # STORM numbers its agents, and unpacks their actions.
        action = tuple(action.values()) if 0 in action else dict(action)
        observation, after, reward, dones, info = self._raw_step(key, state, action)
        done = dones["__all__"]
        terminated, each = self._true_ends((key, state, action), dones, info)
        observation, reward = self._observe(observation, after), self._by_agent(reward)
        info = info | agent_ends(each, done)
        return after, TimeStep(observation, reward, terminated, done & ~terminated, info)

    @property
    def can_render(self) -> bool:
        return jaxmarl_renderer(self.env, self.suite) is not None

    def render(self, state: State, **options: Any) -> chex.Array:
        if (draw := jaxmarl_renderer(self.env, self.suite)) is None:
            raise no_renderer("JaxMARL", self.env)
        return draw(self.env, state, **options)

    def _limit(self) -> int | None:
        """The longest episode, for the envs whose way of counting is known."""
        env, suite = self.env, self.suite
        smax = suite.SMAX | suite.smax.heuristic_enemy_smax_env.EnemySMAX
        if isinstance(env, suite.SimpleMPE | smax):
            return env.max_steps + 1  # they test the limit before they count the step
        exact = suite.JaxNav | suite.Overcooked | suite.OvercookedV2 | suite.SwitchRiddle
        return env.max_steps if isinstance(env, exact) else None

    def _raw_step(self, key: chex.PRNGKey, state: State, action: Action) -> tuple:
        return self.env.step_env(key, state, action)

    def _true_ends(self, inputs: tuple, dones: Mapping, info: dict) -> Ends:
        """The ends that are not time-outs, which JaxMARL folds into `dones`."""
        if not hasattr(self.env, "max_steps"):
            return self._ends(dones)
        endless = without_time_limit(self.env, "max_steps")
        return replace_where(
            dones["__all__"], lambda: self._ends(endless.step_env(*inputs)[3]), self._ends(dones)
        )

    def _by_agent(self, values: Any) -> OrderedDict:
        return OrderedDict((agent, values[agent]) for agent in self.env.agents)

    def _ends(self, dones: Mapping) -> Ends:
        over = jnp.asarray(dones["__all__"], bool)
        return over, OrderedDict((a, over | dones.get(a, False)) for a in self.env.agents)

    def _observe(self, observation: Any, state: State) -> OrderedDict:
        """The agents' observations, then the shared ones, then the masks."""
        if not isinstance(observation, Mapping):
            observation = self._by_agent(observation)
        names = [*self.env.agents, *sorted(observation.keys() - set(self.env.agents))]
        ordered = OrderedDict((name, observation[name]) for name in names if name in observation)
        if masks := self._masks(state):
            ordered["action_mask"] = masks
        return ordered

    def _masks(self, state: State) -> OrderedDict | None:
        if not self.discrete or isinstance(self.env, self.suite.JaxNav):  # whose mask is a dummy
            return None
        is_hanabi = isinstance(self.env, self.suite.Hanabi)
        try:
            masks = (self.env.get_legal_moves if is_hanabi else self.env.get_avail_actions)(state)
        except NotImplementedError:
            return None
        return jax.tree.map(lambda mask: mask.astype(bool), self._by_agent(masks))


class MABrax(JaxMARL):
    """Brax's own episode wrapper is inside, and says which ends are time-outs."""

    def _limit(self) -> int:
        return math.ceil(self.env.episode_length / self.env.action_repeat)

    def _true_ends(self, inputs: tuple, dones: Mapping, info: dict) -> Ends:
        return jax.tree.map(lambda flag: flag & (info["truncation"] == 0), self._ends(dones))


class RepeatedGame(JaxMARL):
    """STORM and the coin game: an episode is several games, and only ever times out."""

    def _limit(self) -> int:
        return self.env.num_inner_steps * self.env.num_outer_steps

    def _true_ends(self, inputs: tuple, dones: Mapping, info: dict) -> Ends:
        return jax.tree.map(jnp.zeros_like, self._ends(dones))

    def _raw_step(self, key: chex.PRNGKey, state: State, action: Action) -> tuple:
        """The suite's step, without the new game that it deals after the last one too."""
        observation, after, reward, dones, info = self.env.step_env(key, state, action)

        def last_position() -> tuple[Any, State]:
            # It deals when its clock equals the limit, so a clock that is one ahead passes that.
            seen, ended, *_ = self.env.step_env(key, state.replace(step=state.step + 1), action)
            return seen, ended.replace(step=after.step, outer_t=after.outer_t, done=after.done)

        is_last = dones["__all__"] & (after.step == 0)
        return *replace_where(is_last, last_position, (observation, after)), reward, dones, info
