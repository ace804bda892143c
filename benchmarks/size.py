"""Large jobs beside a tenth of themselves. At 1x or more, cost grows no faster than the job."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax

import jaxwrap as jw
from benchmarks.harness import OURS, Contender, Goal, Row
from benchmarks.job import Job, from_jaxwrap, pipeline

_TENTH = "a tenth of it"
_STEPS = 8


class _Sensors(jw.Env):
    """Many small leaves, each of which follows the action."""

    def __init__(self, count: int):
        self.spec = jw.Spec(
            {f"x{i}": jw.Box(shape=(4,)) for i in range(count)}, jw.Box(-1, 1, (4,))
        )

    def reset(self, key: jax.Array, params: None = None) -> tuple:
        return self.step(key, jax.random.normal(key, (4,)), 0)

    def step(self, key: jax.Array, state: jax.Array, action: Any, params: None = None) -> tuple:
        state += action
        observation = {name: state * i for i, name in enumerate(self.spec.observation)}
        return state, jw.TimeStep(observation, terminated=state[0] > 3)


def _leaves(count: int) -> jw.Pipeline:
    stages = jw.scale_observation(2), jw.clip_observation(-5, 5), jw.flatten_observation()
    return pipeline(jw.pipe(_Sensors(count), *stages), 64)


def _stages(count: int) -> jw.Pipeline:
    five = (
        jw.scale_observation(1.01),
        jw.clip_observation(-5, 5),
        jw.delay_observation(1),
        jw.clip_reward(-1, 1),
        jw.time_limit(100),
    )
    return jw.pipe(jw.make("CartPole-v1"), *five * (count // 5), jw.vectorize(1024))


def _image(pixels: int) -> jw.Pipeline:
    height = round((pixels * 9 / 16) ** 0.5)
    env = jw.make("PlanarArm", camera=(height, pixels // height))
    return jw.pipe(env, jw.grayscale(), jw.resize(84, 84), jw.frame_stack(4), jw.vectorize(2))


def _envs(count: int) -> jw.Pipeline:
    return pipeline(jw.make("CartPole-v1"), count)


def _contender(build: Callable[[int], jw.Pipeline], size: int) -> Contender:
    jax.clear_caches()
    start = time.perf_counter()
    env = build(size)
    seconds = time.perf_counter() - start
    contender = Job("", env.num_envs, _STEPS).contender(from_jaxwrap(env), env.spec.action)
    return dataclasses.replace(contender, work=size, build_seconds=seconds)


def rows() -> Iterator[Row]:
    _envs(1)  # so that the first row does not pay for imports
    goals = [Goal(_TENTH, 1, measure) for measure in ("build", "compile", "time", "memory")]
    for work, build, size in [
        ("1,000 leaves", _leaves, 1000),
        ("50 stages", _stages, 50),
        ("A 1080p image", _image, 1080 * 1920),
        ("1,000,000 CartPoles", _envs, 10**6),
    ]:
        sized = partial(_contender, build)
        yield Row(work, {OURS: partial(sized, size), _TENTH: partial(sized, size // 10)}, goals)
