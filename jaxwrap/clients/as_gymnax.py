"""A pipeline as a gymnax environment."""

from typing import Any, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import environment, spaces

from jaxwrap.core.env import Action, Params, State
from jaxwrap.core.model import has_model
from jaxwrap.core.spec import StepLimit
from jaxwrap.envs.limits import NEVER, episode_length
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Discrete, Leaf, sample
from jaxwrap.suites.common import with_changes
from jaxwrap.suites.gymnasium_spaces import translate

_LENGTH = "max_steps_in_episode"


# Neither class is a dataclass: rejax calls `asdict`, which would take the pipeline apart, and
# gymnax's vector wrapper assigns `step` and `reset` on a copy of the env.
@jax.tree_util.register_pytree_with_keys_class
class GymnaxParams:
    """The innermost env's params, but with the episode length that the agent sees.

    `inner` is `None` for an env's own physics model, which so stays a constant, and hashable.
    """

    def __init__(self, inner: Params, env: Pipeline):
        self.inner, self.env = inner, env

    @property
    def max_steps_in_episode(self) -> int | jax.Array:
        """A length that no episode exceeds, or `NEVER` if none is known."""
        name = self._limit_param()
        frames: Any = getattr(self.inner, name) if name else None
        if not isinstance(frames, jax.Array) and np.ndim(frames) == 0:
            frames = episode_length(frames)
        steps = self._step_limit().steps(frames) if name else self.env.spec.max_steps
        return NEVER if steps is None else steps

    def replace(self, **changes: Any) -> Self:
        """Change the innermost env's params. `max_steps_in_episode` is in the agent's steps."""
        if _LENGTH in changes:
            changes = self._changes_for_length(changes.pop(_LENGTH)) | changes
        if not changes:
            return self
        if (params := self._given()) is None:
            raise ValueError(f"this env has no params; give {list(changes)} to jw.make instead")
        return type(self)(with_changes(params, changes), self.env)

    def _given(self) -> Params:
        return self.env.default_params if self.inner is None else self.inner

    def _step_limit(self) -> StepLimit:
        return self.env.spec.step_limit or StepLimit()

    def _limit_param(self) -> str | None:
        """The field of the inner params that ends episodes, if the stages let it."""
        limit = self._step_limit()
        name = limit.param or _LENGTH  # a user's params may follow gymnax's convention
        return name if limit.frames_per_step and hasattr(self.inner, name) else None

    def _changes_for_length(self, steps: int | jax.Array) -> dict[str, Any]:
        name, is_own = self._limit_param(), steps == self.max_steps_in_episode
        if not isinstance(is_own, jax.core.Tracer) and np.all(is_own):
            return {}
        if name is None:
            raise ValueError(
                "no param sets the length of these episodes; add jw.time_limit to the pipeline, "
                "or give the suite's own limit to jw.make"
            )
        each = self._step_limit().frames_per_step or 1
        if np.isscalar(steps) and np.isscalar(is_own):
            return {name: min(steps * each, NEVER)}
        frames = jnp.minimum(steps, NEVER // each) * each  # more would overflow
        return {name: jnp.where(is_own, getattr(self.inner, name), frames)}

    def __getattr__(self, name: str) -> Any:
        if name in ("inner", "env") or name.startswith(
            "_"
        ):  # copy and pickle ask before they are set
            raise AttributeError(name)
        return getattr(self._given(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("inner", "env"):
            raise AttributeError(f"params are immutable; use params.replace({name}=...)")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GymnaxParams) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.inner, self.env))

    def __repr__(self) -> str:
        return f"GymnaxParams(inner={self.inner!r})"

    def tree_flatten_with_keys(self) -> tuple[list, Pipeline]:
        return [(jax.tree_util.GetAttrKey("inner"), self.inner)], self.env

    @classmethod
    def tree_unflatten(cls, env: Pipeline, children: tuple[Params]) -> Self:
        return cls(*children, env)


class GymnaxEnv(environment.Environment):
    """What `to_gymnax` returns. Its spaces are those of the default params."""

    def __init__(self, env: Pipeline, legacy: bool):
        self.env, self.legacy = env, legacy

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GymnaxEnv) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.env, self.legacy))

    def __repr__(self) -> str:
        return f"GymnaxEnv(env={self.env!r}, legacy={self.legacy})"

    @property
    def default_params(self) -> GymnaxParams:
        return GymnaxParams(None if has_model(self.env) else self.env.default_params, self.env)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[Any, State]:
        state, step = self.env.reset(key, _inner(params))
        return step.observation, state

    def step(self, key: chex.PRNGKey, state: State, action: Action, params: Params = None) -> Any:
        space = self.env.spec.action
        if isinstance(space, Leaf) and space.size == 1 and np.size(action) == 1:
            action = jnp.reshape(
                jnp.asarray(action), space.shape
            )  # gymnax allows it, so trainers squeeze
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


class _IntegerBox(spaces.Box):
    """gymnax's own `sample` cuts a float down, and so never draws the upper bound."""

    def __init__(self, low: chex.Numeric, high: chex.Numeric, leaf: Leaf):
        super().__init__(low, high, leaf.shape, leaf.dtype)
        self._leaf = leaf

    def sample(self, key: chex.PRNGKey) -> jax.Array:
        return sample(self._leaf, key)


def _inner(params: Params) -> Params:
    return params.inner if isinstance(params, GymnaxParams) else params


def _leaf(leaf: Leaf) -> spaces.Space:
    if isinstance(leaf, Discrete) and not leaf.shape and leaf.start == 0:
        return spaces.Discrete(leaf.n)
    # Plain numbers where they will do, since trainers put bounds in static fields.
    low, high = (b.item() if b.size == 1 else jnp.broadcast_to(b, leaf.shape) for b in leaf.bounds)
    if leaf.is_continuous:
        return spaces.Box(low, high, leaf.shape, leaf.dtype)
    return _IntegerBox(low, high, leaf)
