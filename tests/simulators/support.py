"""Small Gymnasium envs, and the plain Python loop that simulators are compared with."""

import os
import signal

import gymnasium as gym
import jax
import numpy as np

import jaxwrap as jw
from jaxwrap.suites.gymnasium_spaces import to_numpy
from tests.support import KEY, assert_same


class Walker(gym.Env):
    """Nested spaces in float64. Episodes last 2, 3 or 6 steps, so some ends coincide."""

    def __init__(self, length=3):
        self.length = length
        spaces = gym.spaces
        body = spaces.Tuple([spaces.Box(-np.inf, np.inf, (2,), np.float64), spaces.Discrete(7)])
        self.observation_space = spaces.Dict([("body", body), ("alive", spaces.MultiBinary(2))])
        push = spaces.Box(-0.1, 0.1, (2,), np.float64)
        self.action_space = spaces.Dict(push=push, gear=spaces.Discrete(3, start=1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.normal(size=2), 0
        return self.observe(), {"start": self.x[0], "label": "new"}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x, self.t = self.x + action["push"] * action["gear"], self.t + 1
        ended, info = self.t == self.length, {"t": self.t, "pose": {"ahead": self.x[0] > 0}}
        is_odd = self.length % 2 == 1
        return self.observe(), self.x.sum(), ended and is_odd, ended and not is_odd, info

    def observe(self):
        return {"body": (self.x.copy(), self.t), "alive": np.array([1, self.t % 2], np.int8)}


class Counter(gym.Env):
    """Shows its time, pays 1, and loses one of three lives in every second step."""

    observation_space = gym.spaces.Box(0, 99, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, in_step_3=None):
        self.in_step_3 = in_step_3

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(2, "float32"), {"lives": 3}

    def step(self, action):
        self.t += 1
        result = {"observation": np.full(2, self.t, "float32"), "lives": 3 - self.t // 2}
        if self.t == 3 and self.in_step_3:
            result |= self.in_step_3()
        return result.pop("observation"), 1.0, self.t == 6, False, result


def killing(pid=None, number=signal.SIGKILL):
    return lambda: os.kill(pid or os.getpid(), number) or {}


def vector(makers, kind="sync", mode="NextStep", **options):
    vector = gym.vector.SyncVectorEnv if kind == "sync" else gym.vector.AsyncVectorEnv
    return vector(makers, autoreset_mode=mode, **options)


def random_play(env, num_steps, key=KEY):
    """The seed, and the steps as NumPy arrays."""
    state, step = env.reset(key)
    _, steps = jw.rollout(env, None, key, state, step, num_steps)
    return int(env.unwrap(state)), jax.device_get(steps)


def plain_loop(env, seed, actions):
    """What a trajectory holds for one env, from a loop over the env itself."""
    observation, _ = env.reset(seed=seed)
    for action in actions:
        after, reward, terminated, truncated, info = env.step(action)
        yield (observation, after, reward, terminated, truncated), info
        observation = env.reset()[0] if terminated or truncated else after


def assert_like_separate_envs(steps, seed, envs, entries=()):
    """`entries` pairs names in the trajectory's info with functions of the env's own."""
    fields = steps.observation, steps.next_observation, steps.reward
    fields = *fields, steps.terminated, steps.truncated
    for index, env in enumerate(envs):
        actions = (
            to_numpy(env.action_space, row(steps.action, t, index)) for t in range(len(steps.done))
        )
        for t, (theirs, info) in enumerate(plain_loop(env, seed + index, actions)):
            assert_equal_once_narrowed(row(fields, t, index), theirs)
            for name, read in dict(entries).items():
                if (value := read(info)) is not None:
                    assert_same(steps.info[name][t, index], np.float32(value), tolerance=1e-5)


def row(tree, *index):
    return jax.tree.map(lambda x: x[index], tree)


def assert_equal_once_narrowed(ours, theirs):
    ours, theirs = (dict(jw.tree.named_leaves(tree)) for tree in (ours, theirs))
    assert ours.keys() == theirs.keys()
    for path, x in ours.items():
        assert np.array_equal(x, np.asarray(theirs[path]).astype(x.dtype)), path
