"""Skip 4, max, gray, resize, stack 4 and reset, on the built-in arm's Atari-sized camera."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxwrap as jw
from benchmarks.harness import OURS, Contender, Goal, Row, peak_bytes
from benchmarks.images import LUMA, to_pixels
from benchmarks.job import Batch, Job, Outcome, from_jaxwrap, same_shapes, vmapped
from jaxwrap.envs.arm import PlanarArm

_CAMERA = (210, 160)
_USUAL, _RETURNED = "the usual way", "what it returns"


def pixel_stack(num_envs: int) -> jw.Pipeline:
    return jw.pipe(
        jw.make("PlanarArm", camera=_CAMERA),
        jw.select("camera"),
        jw.grayscale(),
        jw.frame_skip(4, max_pool=True),
        jw.resize(84, 84),
        jw.frame_stack(4),
        jw.vectorize(num_envs),
    )


def usual() -> Batch:
    """Render every frame, resize bilinearly, and compute a reset in every step."""
    env = PlanarArm(_CAMERA)

    def shrink(frame: jax.Array) -> jax.Array:
        return to_pixels(jax.image.resize(frame @ LUMA, (84, 84), "bilinear"))[..., None]

    def reset(key: jax.Array) -> tuple:
        state, step = env.reset(key)
        return state, jnp.stack([shrink(step.observation["camera"])] * 4)

    def step(key: jax.Array, state: tuple, action: Any) -> tuple[tuple, Outcome]:
        (inner, stack), keys = state, jax.random.split(key, 5)
        inner, steps = jax.lax.scan(lambda s, key: env.step(key, s, action), inner, keys[:4])
        frame = shrink(steps.observation["camera"][-2:].max(0))
        stack, done = jnp.concatenate([stack[1:], frame[None]]), steps.done.any()
        state = jax.tree.map(lambda a, b: jnp.where(done, a, b), reset(keys[4]), (inner, stack))
        return state, Outcome(state[1], steps.reward.sum(), done)

    return Batch(reset, step)


def _alike(ours: tuple, theirs: tuple) -> None:
    same_shapes(ours, theirs)
    a, b = ours[1], theirs[1]
    assert np.any(a.done) and np.array_equal(a.done, b.done)
    assert abs(np.mean(a.observation["camera"]) - np.mean(b.observation)) < 1


def speed(num_envs: int, goal: float) -> Row:
    job = Job("Atari-style stack on PlanarArm", num_envs, steps=25)  # one episode
    actions = PlanarArm(None).spec.action
    contenders = {
        OURS: lambda: job.contender(from_jaxwrap(pixel_stack(num_envs)), actions),
        _USUAL: lambda: job.contender(vmapped(usual(), num_envs), actions),
    }
    return Row(str(job), contenders, [Goal(_USUAL, goal)], agree=_alike)


def _memory(num_envs: int, steps: int) -> Row:
    def collect(key: jax.Array, state: Any, step: jw.TimeStep) -> tuple:
        env = pixel_stack(num_envs)

        def policy(carry: None, key: jax.Array, step: jw.TimeStep) -> tuple:
            value = step.observation["camera"].mean((1, 2, 3, 4))
            return carry, env.sample_action(key), {"value": value, "log_prob": -value}

        keep = "observation", "action", "reward", "done", "extras"
        return jw.rollout(env, policy, key, state, step, steps, keep=keep)

    def arguments() -> tuple:
        return jax.random.key(0), *jax.eval_shape(pixel_stack(num_envs).reset, jax.random.key(0))

    def ours() -> Contender:
        executable = jax.jit(collect).lower(*arguments()).compile()
        return Contender(lambda: None, peak_bytes=peak_bytes(executable))

    def returned() -> Contender:
        arrays = jax.tree.leaves(jax.eval_shape(collect, *arguments()))
        return Contender(lambda: None, peak_bytes=sum(x.size * x.dtype.itemsize for x in arrays))

    work = f"Pixel rollout for PPO, {num_envs} envs, {steps} steps"
    return Row(work, {OURS: ours, _RETURNED: returned}, [Goal(_RETURNED, 1 / 1.3, "memory")])


def rows() -> Iterator[Row]:
    yield speed(32, goal=5)
    yield _memory(64, 128)
