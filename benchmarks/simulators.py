"""Simulators outside JAX through `rollout`, beside a Python loop over the simulator itself."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import ale_py
import envpool
import gymnasium as gym
import jax
import numpy as np

import jaxwrap as jw
from benchmarks.harness import FASTEST, OURS, Contender, Goal, Row, drawn


def _ours(build: Callable[[], jw.Pipeline], steps: int) -> Contender:
    env, key = build(), jax.random.key(0)
    actions = drawn(env.spec.action, steps, *env.batch_shape)

    def policy(t: jax.Array, key: jax.Array, step: jw.TimeStep) -> tuple:
        return t + 1, actions[t], None

    def play(key: jax.Array, state: Any, step: jw.TimeStep, _: Any) -> tuple:
        keep, (key, own) = ("observation", "reward", "done"), jax.random.split(key)
        last, stored = jw.rollout(env, policy, own, state, step, steps, carry=0, keep=keep)
        return key, *last[:2], stored

    # It writes over the last trajectory, as the loop does.
    advance = jax.jit(play, donate_argnums=3, keep_unused=True)
    last = advance(key, *env.reset(key), None)

    def run() -> Any:
        nonlocal last
        last = advance(*last)
        return last

    return Contender(run, steps * (env.num_envs or 1))


def _loop(build: Callable[[], Any], steps: int) -> Contender:
    """The same actions, and the same three fields stored."""
    env = build()
    observation, _ = env.reset()
    space = env.single_action_space
    actions = np.asarray(drawn(jw.from_gymnasium_space(space), steps, env.num_envs), space.dtype)
    observations = np.zeros((steps, *observation.shape), observation.dtype)
    rewards, ends = np.zeros(actions.shape[:2], "float32"), np.zeros(actions.shape[:2], bool)

    def run() -> Any:
        for t, action in enumerate(actions):
            observations[t], rewards[t], terminated, truncated, _ = env.step(action)
            ends[t] = terminated | truncated
        return observations, rewards, ends

    return Contender(run, rewards.size)


def _row(name: str, num_envs: int, steps: int, goal: float | None, **sources: Callable) -> Row:
    build = functools.partial(jw.make, name, num_envs=num_envs)
    contenders = {OURS: functools.partial(_ours, build, steps)}
    for title, source in sources.items():
        contenders[title] = functools.partial(_loop, functools.partial(source, num_envs), steps)
    return Row(f"{name}, {num_envs} envs", contenders, [Goal(FASTEST, goal)])


def _breakout(mode: str, num_envs: int) -> Any:
    return ale_py.AtariVectorEnv("breakout", num_envs, autoreset_mode=mode, reward_clipping=False)


def _pure_emulator(steps: int) -> Row:
    def ours() -> jw.Pipeline:
        return jw.pipe(jw.make("ale/Breakout"), jw.atari_preprocessing(fire=False), jw.autoreset())

    def wrapper() -> Contender:
        options = {"frameskip": 1, "repeat_action_probability": 0, "obs_type": "grayscale"}
        env = gym.wrappers.AtariPreprocessing(gym.make("ALE/Breakout-v5", **options))
        observations = np.zeros((steps, *env.reset(seed=0)[0].shape), "uint8")
        actions = drawn(jw.Discrete(4), steps).tolist()

        def run() -> Any:
            for t, action in enumerate(actions):
                observations[t], _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()
            return observations

        return Contender(run, steps)

    contenders = {OURS: functools.partial(_ours, ours, steps), "Gymnasium's wrapper": wrapper}
    return Row("ale/Breakout as a pure env", contenders, [Goal("Gymnasium's wrapper", 1)])


def rows() -> Iterator[Row]:
    modes = {mode: functools.partial(_breakout, mode) for mode in ("NextStep", "SameStep")}
    yield _row("ale/Breakout", 32, 128, 0.9, **modes)
    for num_envs in 32, 128:
        pool = {"EnvPool": lambda n: envpool.make_gymnasium("HalfCheetah-v4", num_envs=n)}
        yield _row("envpool/HalfCheetah-v4", num_envs, 8192 // num_envs, 0.9, **pool)
    for num_envs in 1, 8:
        plain = {"Gymnasium": lambda n: gym.make_vec("CartPole-v1", n, "sync")}
        yield _row("gymnasium/CartPole-v1", num_envs, 1000, None, **plain)
    yield _pure_emulator(1000)
