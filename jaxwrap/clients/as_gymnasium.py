"""A pipeline as a Gymnasium environment, and a transform as a Gymnasium wrapper."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from jaxwrap.clients.host_transform import HostTransform
from jaxwrap.clients.rewards import require_one_reward
from jaxwrap.core.env import Action, State, TimeStep
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.tuning import tuned_values
from jaxwrap.run.rendering import render
from jaxwrap.spaces import Space
from jaxwrap.stages.normalized import statistics as statistics_of
from jaxwrap.suites.gymnasium_spaces import to_gymnasium_space, to_host, to_numpy


class _Driver:
    """Holds a pipeline's `state` between calls, and draws its keys from `np_random`."""

    np_random: Any
    state: State = None
    last: TimeStep

    def __init__(self, pipeline: Pipeline, statistics: Mapping | None):
        require_one_reward(pipeline.spec, "Gymnasium")
        self.pipeline, self.statistics = pipeline, statistics
        self.observation_space = to_gymnasium_space(pipeline.spec.observation)
        self.action_space = to_gymnasium_space(pipeline.spec.action)
        self.render_mode = "rgb_array" if pipeline.can_render else None
        modes = [self.render_mode] if self.render_mode else []
        self.metadata: dict[str, Any] = {"render_modes": modes, "render_fps": 30}

    def _frames(self) -> np.ndarray:
        if self.state is None:
            raise gymnasium.error.ResetNeeded("call reset before render")
        return render(self.pipeline, self.state)

    def _reset(self, options: dict | None) -> TimeStep:
        if options:
            raise ValueError(
                f"reset takes no options but a batch's reset_mask, got {list(options)}; "
                "configure the env with jw.make(name, params=...)"
            )
        # These outlive a reset, as the statistics of Gymnasium's wrappers do.
        statistics, tuned = self.statistics, None
        if self.state is not None:
            tuned = tuned_values(self.state)
            if any(stage.has_statistics for stage in self.pipeline.stages):
                statistics = statistics_of(self.state)
        key = _key(self.np_random)
        self.state, self.last = self.pipeline.reset(key, statistics=statistics, tuned=tuned)
        return self.last

    def _step(self, action: Action) -> TimeStep:
        if self.state is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        self.state, self.last = self.pipeline.step(_key(self.np_random), self.state, action)
        return self.last


class GymnasiumEnv(_Driver, gymnasium.Env):
    """What `to_gymnasium` returns for one environment."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        step = self._reset(options)
        return to_numpy(self.observation_space, step.observation), to_host(step.info)

    def step(self, action: Action) -> tuple[Any, float, bool, bool, dict]:
        return _five(self.observation_space, self._step(action), {})

    def render(self) -> np.ndarray:
        return self._frames()


class GymnasiumVectorEnv(_Driver, VectorEnv):
    """What `to_gymnasium` returns for a batch."""

    def __init__(self, pipeline: Pipeline, statistics: Mapping | None):
        if not pipeline.autoresets:
            raise ValueError("a VectorEnv resets itself; remove autoreset=False from vectorize")
        super().__init__(pipeline, statistics)
        (self.num_envs,) = pipeline.batch_shape
        self.metadata["autoreset_mode"] = AutoresetMode.SAME_STEP
        self.single_observation_space = self.observation_space
        self.single_action_space = self.action_space
        self.observation_space = batch_space(self.observation_space, self.num_envs)
        self.action_space = batch_space(self.action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        if options and list(options) == ["reset_mask"]:
            mask = np.asarray(options["reset_mask"])
            step = self._reset_where(mask)
        else:
            mask, step = np.ones(self.num_envs, bool), self._reset(options)
        info = _masked(to_host(step.info), mask)
        return to_numpy(self.observation_space, step.observation), info

    def _reset_where(self, mask: np.ndarray) -> TimeStep:
        if self.state is None:
            raise gymnasium.error.ResetNeeded("reset every env before resetting some")
        key = _key(self.np_random)
        self.state, self.last = self.pipeline.reset_where(key, self.state, self.last, mask)
        return self.last

    def step(self, actions: Action) -> tuple[Any, Any, Any, Any, dict]:
        step = self._step(actions)
        reward, terminated, truncated, own = to_host(
            (step.reward, step.terminated, step.truncated, step.info)
        )
        done = terminated | truncated
        info = _masked(own, ~done)
        if done.any():
            final, last = np.full(self.num_envs, None), jax.device_get(step.final_observation)
            for index in np.flatnonzero(done):
                final[index] = to_numpy(self.single_observation_space, _row(last, index))
            info |= _masked({"final_obs": final, "final_info": own}, done)
        observation = to_numpy(self.observation_space, step.observation)
        return observation, reward, terminated, truncated, info

    def render(self) -> tuple[np.ndarray, ...]:
        return tuple(self._frames())


class TransformWrapper(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """What `wrap_gymnasium` returns."""

    def __init__(self, env: gymnasium.Env, transform: Transform, info: Space = None):
        if not isinstance(env, gymnasium.Env):
            raise TypeError(
                f"needs one gymnasium.Env, got {type(env).__name__}; "
                "wrap each env before it goes into a VectorEnv"
            )
        if not isinstance(transform, Transform):
            raise TypeError(
                f"needs a jw.Transform, got {type(transform).__name__}; "
                "use jw.chain(*transforms) or jw.as_transform(pipeline, statistics)"
            )
        gymnasium.utils.RecordConstructorArgs.__init__(self, transform=transform, info=info)
        super().__init__(env)
        try:
            self._transform = HostTransform(transform, env, info or {})
        except KeyError as error:
            error.add_note("To read an entry of info, declare it, as in info={'lives': jw.Box()}.")
            raise
        require_one_reward(self._transform.outer, "Gymnasium")
        self.observation_space, self.action_space = self._transform.agent_spaces(env)
        # A generator of its own leaves the env's draws as they were.
        self._rng = np.random.default_rng()
        self._memory: Memory = None
        self._started = False

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._memory, step = self._transform.start(_key(self._rng), observation, info)
        self._started = True
        return to_numpy(self.observation_space, step.observation), info | to_host(step.info)

    def step(self, action: Action) -> tuple[Any, float, bool, bool, dict]:
        if not self._started:
            raise gymnasium.error.ResetNeeded("call reset before step")
        memory, action = self._transform.act(_key(self._rng), self._memory, action)
        inner = TimeStep(*self.env.step(action))
        self._memory, step = self._transform.observe(_key(self._rng), memory, inner)
        return _five(self.observation_space, step, inner.info)


def _key(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**32, size=2, dtype=np.uint32)


def _five(space: gymnasium.Space, step: TimeStep, info: dict) -> tuple:
    # The caller resets a Gymnasium env, so it must see the observation that ends an episode.
    observation, info = to_numpy(space, step.final_observation), info | to_host(step.info)
    return observation, float(step.reward), bool(step.terminated), bool(step.truncated), info


def _masked(info: Mapping, mask: np.ndarray) -> dict:
    """A batch's info in Gymnasium's form, where `_name` says which envs `name` is valid for."""
    values = {k: _masked(v, mask) if isinstance(v, Mapping) else v for k, v in info.items()}
    return values | {f"_{name}": mask.copy() for name in info}


def _row(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda x: x[index], tree)
