"""JaxMARL environments, in."""

import contextlib
import sys
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.lanes import replace_where
from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Discrete
from jaxwrap.suites.common import (
    agent_ends,
    emitted_space,
    refuse_params,
    require,
    require_known,
    without_time_limit,
)
from jaxwrap.suites.gymnax import from_gymnax_space

# These reset inside their raw step unless they are told not to.
_MABRAX = ("ant_4x2", "halfcheetah_6x1", "hopper_3x1", "humanoid_9|8", "walker2d_2x3")


def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    # Importing JaxMARL points both streams at the terminal, which would silence a notebook.
    with contextlib.redirect_stdout(sys.stdout), contextlib.redirect_stderr(sys.stderr):
        jaxmarl = require("jaxmarl", "jaxmarl")
    require_known(name, jaxmarl.registered_envs)
    refuse_params(params)
    if name in _MABRAX:
        kwargs.setdefault("auto_reset", False)
    return from_jaxmarl(jaxmarl.make(name, **kwargs))


def from_jaxmarl(env: Any) -> Pipeline:
    """A JaxMARL env, without its auto-reset. Everything per agent is in `env.agents` order.

    >>> import contextlib
    >>> with contextlib.redirect_stdout(None):
    ...     import jaxmarl
    >>> list(jw.from_jaxmarl(jaxmarl.make("switch_riddle")).spec.reward)
    ['agent_0', 'agent_1', 'agent_2']
    """
    if not hasattr(type(env), "step_env"):
        raise TypeError(
            f"{type(env).__name__} is not a JaxMARL env. If it is a wrapper, which the raw step "
            "would bypass, pass the env inside it and add jaxwrap's transforms"
        )
    if getattr(env, "auto_reset", False):
        raise ValueError(f"{type(env).__name__} resets itself; build it with auto_reset=False")
    return pipe(JaxMARL(env))


class JaxMARL(Env):
    def __init__(self, env: Any):
        self.env = env
        declared = jax.tree.map(
            from_gymnax_space, {a: env.observation_space(a) for a in env.agents}
        )
        action = OrderedDict((a, from_gymnax_space(env.action_space(a))) for a in env.agents)
        self.discrete = all(isinstance(space, Discrete) for space in action.values())
        _, first = jax.eval_shape(self.reset, abstract_key())
        self.spec = Spec(emitted_space(first.observation, declared), action)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        refuse_params(params)
        observation, state = self.env.reset(key)
        return state, TimeStep(self._observe(observation, state))

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        # STORM numbers its agents, and unpacks their actions.
        action = tuple(action.values()) if 0 in action else dict(action)
        observation, after, reward, dones, info = self.env.step_env(key, state, action)
        done, ends = dones["__all__"], self._ends(dones)
        if hasattr(self.env, "max_steps"):
            # A time-out is folded into `done`, so ask what would have ended without the limit.
            endless = without_time_limit(self.env, "max_steps")
            ends = replace_where(
                done, lambda: self._ends(endless.step_env(key, state, action)[3]), ends
            )
        elif hasattr(self.env, "num_outer_steps"):  # STORM and the coin game only ever time out
            ends = jax.tree.map(jnp.zeros_like, ends)
        elif "truncation" in info:  # MABrax
            ends = jax.tree.map(lambda flag: flag & (info["truncation"] == 0), ends)
        terminated, each = ends
        observation, reward = self._observe(observation, after), self._by_agent(reward)
        info = info | agent_ends(each, done)
        return after, TimeStep(observation, reward, terminated, done & ~terminated, info)

    def _by_agent(self, values: Any) -> OrderedDict:
        return OrderedDict((agent, values[agent]) for agent in self.env.agents)

    def _ends(self, dones: Mapping) -> tuple[jax.Array, OrderedDict]:
        """Whether the episode ended, and whether each agent did."""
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
        if not self.discrete:
            return None
        try:
            masks = getattr(self.env, "get_legal_moves", self.env.get_avail_actions)(state)
        except NotImplementedError:
            return None
        return jax.tree.map(lambda mask: mask.astype(bool), self._by_agent(masks))
