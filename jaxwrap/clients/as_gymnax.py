"""A pipeline as a gymnax environment."""

import dataclasses
from typing import Any, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import environment, spaces

from jaxwrap.clients.gymnasium_spaces import translate
from jaxwrap.core.env import Action, Params, State
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Discrete, Leaf
from jaxwrap.suites.common import NEVER, with_changes


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GymnaxParams:
    """The innermost env's params, but with the episode length that the agent sees."""

    inner: Params
    env: Pipeline = dataclasses.field(metadata={"static": True}, repr=False)

    @property
    def max_steps_in_episode(self) -> Any:
        """A length that no episode exceeds, or `NEVER` if none is known."""
        limit = getattr(self.inner, "max_steps_in_episode", None)
        for stage in self.env.stages:
            recipe = getattr(stage, "recipe", None)
            name, given = (recipe.name, recipe.given()) if recipe else (None, {})
            if name == "non_episodic":
                limit = None
            elif name == "time_limit":
                least = jnp.minimum if isinstance(limit, jax.Array) else min
                limit = given["steps"] if limit is None else least(limit, given["steps"])
            elif name == "frame_skip" and limit is not None and given["stop_when"] is None:
                limit = -(-limit // given["skip"])
        return NEVER if limit is None else limit

    def replace(self, **changes: Any) -> Self:
        """Change the innermost env's params."""
        return dataclasses.replace(self, inner=with_changes(self.inner, changes))

    def __getattr__(self, name: str) -> Any:
        if name == "inner" or name.startswith("_"):  # copy and pickle ask before `inner` is set
            raise AttributeError(name)
        return getattr(self.inner, name)


@dataclasses.dataclass(frozen=True)
class GymnaxEnv(environment.Environment):
    """What `to_gymnax` returns. Its spaces are those of the default params."""

    env: Pipeline
    legacy: bool

    @property
    def default_params(self) -> Any:
        return GymnaxParams(self.env.default_params, self.env)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[Any, State]:
        state, step = self.env.reset(key, _inner(params))
        return step.observation, state

    def step(self, key: chex.PRNGKey, state: State, action: Action, params: Params = None) -> Any:
        space = self.env.spec.action
        if isinstance(space, Leaf) and space.size == 1 and jnp.size(action) == 1:
            action = jnp.reshape(action, space.shape)  # gymnax allows it, so trainers squeeze
        state, step = self.env.step(key, state, action, _inner(params))
        # `expand_done` puts flags of its own under these names, and they stay.
        info = {"terminated": step.terminated, "truncated": step.truncated, **step.info}
        info["final_observation"] = step.final_observation
        flags = (step.done,) if self.legacy else (step.terminated, step.truncated)
        return step.observation, state, step.reward, *flags, info

    def observation_space(self, params: Params = None) -> spaces.Space:
        return translate(self.env.spec.observation, _leaf, spaces.Dict, spaces.Tuple)

    def action_space(self, params: Params = None) -> spaces.Space:
        return translate(self.env.spec.action, _leaf, spaces.Dict, spaces.Tuple)

    @property
    def name(self) -> str:
        return self.env.name

    @property
    def num_actions(self) -> int:
        leaves = map(_leaf, jax.tree.leaves(self.env.spec.action))
        return sum(getattr(leaf, "n", int(np.prod(leaf.shape))) for leaf in leaves)


def _inner(params: Params) -> Params:
    return params.inner if isinstance(params, GymnaxParams) else params


def _leaf(leaf: Leaf) -> spaces.Space:
    if isinstance(leaf, Discrete) and not leaf.shape and leaf.start == 0:
        return spaces.Discrete(leaf.n)
    # Plain numbers where they will do, since trainers put bounds in static fields.
    low, high = (b.item() if b.size == 1 else jnp.broadcast_to(b, leaf.shape) for b in leaf.bounds)
    return spaces.Box(low, high, leaf.shape, leaf.dtype)
