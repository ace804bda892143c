"""A pipeline as the batched, self-resetting env that `brax.training` takes."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from brax import envs

from jaxwrap.clients.rewards import require_one_reward
from jaxwrap.core.env import Observation, State, TimeStep
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.run.rendering import render
from jaxwrap.run.trajectory import TOTALS
from jaxwrap.spaces import Leaf, placeholder
from jaxwrap.spaces.sampling import is_key
from jaxwrap.transforms.episode import TOTALS_COMPLETE
from jaxwrap.tree import flatten_keys

# Where the auto-resets of Brax and Playground keep the one start that they return to.
_CACHED_STARTS = {"first_obs", "AutoResetWrapper_first_obs"}


class BraxEnv(envs.Env):
    """What `to_brax` returns. Each env of a batch carries its own key, in `info["rng"]`."""

    def __init__(self, pipeline: Pipeline):
        require_one_reward(pipeline.spec, "Brax")
        action = pipeline.spec.action
        if not isinstance(action, Leaf) or not action.is_continuous:
            raise ValueError(
                f"Brax's agents give one vector of floats, but the action is {action}; join "
                "continuous fields with jw.flatten_action(), and choose discrete ones with "
                "jw.map_action"
            )
        self.pipeline, self._action = pipeline, action

    def reset(self, rng: jax.Array) -> envs.State:
        """Start an env for each key."""
        rng = rng if is_key(rng) else jax.random.wrap_key_data(jnp.asarray(rng))
        return self._batched(self._reset, rng.ndim)(rng)

    def step(self, state: envs.State, action: jax.Array) -> envs.State:
        if _CACHED_STARTS & set(state.info):
            raise ValueError(
                "to_brax: Brax's own wrappers would put one cached start in the place of the fresh "
                "ones; give wrap_env=False to the trainer"
            )
        action, shape = jnp.asarray(action), (*state.done.shape, self.action_size)
        if action.shape != shape:
            raise ValueError(f"to_brax: expected actions of shape {shape}, got {action.shape}")
        ours = {name: state.info[name] for name in ("rng", "episode_done", "episode_metrics")}
        after = self._batched(self._step, state.done.ndim)(state.pipeline_state, ours, action)
        # A wrapper around this env may keep entries of its own.
        return after.replace(metrics=state.metrics | after.metrics, info=state.info | after.info)

    def render(self, trajectory: list[State], **options: Any) -> Any:
        """Frames of `pipeline_state`s, as from `jw.render`."""
        return render(self.pipeline, trajectory, **options)

    @property
    def observation_size(self) -> int | Mapping[str, tuple[int, ...]]:
        seen = jax.eval_shape(lambda: _observation(placeholder(self.pipeline.spec.observation)))
        return {k: x.shape for k, x in seen.items()} if isinstance(seen, dict) else seen.shape[-1]

    @property
    def action_size(self) -> int:
        return self._action.size

    @property
    def backend(self) -> str:
        return "jaxwrap"

    def _batched(self, fn: Callable, num_axes: int) -> Callable:
        def build() -> Callable:
            return jax.jit(functools.reduce(lambda fn, _: jax.vmap(fn), range(num_axes), fn))

        return self.pipeline.cached(("to_brax", fn.__name__, num_axes), build)

    def _reset(self, key: jax.Array) -> envs.State:
        later, key = jax.random.split(key)
        state, step = self.pipeline.reset(key)
        zeros = jax.tree.map(jnp.zeros_like, _counted(step))
        return _brax_state(state, step, later, zeros)

    def _step(self, state: State, info: dict, action: jax.Array) -> envs.State:
        key = info["rng"]
        state, step = self.pipeline.step(key, state, action.reshape(self._action.shape))

        def add(total: jax.Array, more: jax.Array) -> jax.Array:
            return jnp.where(info["episode_done"], 0, total) + more

        totals = jax.tree.map(add, info["episode_metrics"], _counted(step))
        return _brax_state(state, step, _next_key(key), totals)


def _next_key(key: jax.Array) -> jax.Array:
    """Counting on from a random key gives new keys, as seeds do, and unlike `split` is free."""
    return jax.random.wrap_key_data(jax.random.key_data(key) + 1, impl=jax.random.key_impl(key))


def _brax_state(state: State, step: TimeStep, key: jax.Array, totals: dict) -> envs.State:
    done, truncation = _float(step.done), _float(step.truncated & ~step.terminated)
    metrics = _metrics(step)
    info = {name: x for name, x in flatten_keys(step.info).items() if name not in metrics}
    info |= {
        "rng": key,
        "steps": totals["length"],
        "truncation": truncation,
        "time_out": truncation,
        "episode_done": done,
        "episode_metrics": totals,
        "final_observation": _observation(step.final_observation),
    }
    observation = _observation(step.observation)
    return envs.State(state, observation, _float(step.reward), done, metrics, info)


def _metrics(step: TimeStep) -> dict[str, jax.Array]:
    """The numbers in `info`, which Brax adds up over an episode, but for those that are totals."""
    fresh = {k: x for k, x in step.info.items() if k not in (*TOTALS, TOTALS_COMPLETE)}
    return {name: _float(x) for name, x in flatten_keys(fresh).items() if not x.ndim}


def _counted(step: TimeStep) -> dict[str, jax.Array]:
    return _metrics(step) | {"sum_reward": _float(step.reward), "length": _float(1)}


def _observation(observation: Observation) -> jax.Array | dict[str, jax.Array]:
    """One array or one level of them, each with an axis for Brax's networks to read."""
    fields = {name: jnp.atleast_1d(x) for name, x in flatten_keys(observation).items()}
    return fields.get("", fields)


def _float(x: Any) -> jax.Array:
    return jnp.asarray(x).astype(jnp.result_type(float))
