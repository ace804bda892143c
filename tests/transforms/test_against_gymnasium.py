"""Each transform beside its Gymnasium namesake, on the same env and the same actions."""

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import wrappers

import jaxwrap as jw
from tests.support import assert_same, play

LOW, HIGH = np.float32([-2, 0]), np.float32([2, 1])


def observe(xp, t, action):
    return xp.asarray([xp.sin(t + action[0]), t * action[1] / 4], "float32")


class Ours(jw.Env):
    spec = jw.Spec(jw.Box([-1, -9], [1, 9]), jw.Box(LOW, HIGH))

    def reset(self, key, params=None):
        return 0, jw.TimeStep(observe(np, 0, HIGH))

    def step(self, key, t, action, params=None):
        return t + 1, jw.TimeStep(observe(jax.numpy, t + 1, action), action.sum(), t + 1 == 12)


class Theirs(gym.Env):
    observation_space = gym.spaces.Box(np.float32([-1, -9]), np.float32([1, 9]))
    action_space = gym.spaces.Box(LOW, HIGH)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return observe(np, 0, HIGH), {}

    def step(self, action):
        self.t += 1
        return observe(np, self.t, action), float(action.sum()), self.t == 12, False, {}


def split(x):
    return {"b": x[:1], "a": x[1:]}


def nested(env):
    space = gym.spaces.Dict({name: gym.spaces.Box(-9, 9, (1,)) for name in "ab"})
    return wrappers.TransformObservation(env, split, space)


NEST = jw.map_observation(split)
PAIRS = {
    "frame_stack": (jw.frame_stack(3), lambda e: wrappers.FrameStackObservation(e, 3)),
    "delay": (jw.delay_observation(2), lambda e: wrappers.DelayObservation(e, 2)),
    "time_aware": (
        jw.time_aware(),
        lambda e: wrappers.TimeAwareObservation(wrappers.TimeLimit(e, 99)),
    ),
    "time_limit": (jw.time_limit(4), lambda e: wrappers.TimeLimit(e, 4)),
    "clip_action": (jw.clip_action(), wrappers.ClipAction),
    "clip_reward": (jw.clip_reward(-0.5, 1), lambda e: wrappers.ClipReward(e, -0.5, 1)),
    "rescale_action": (
        jw.rescale_action(0, 4),
        lambda e: wrappers.RescaleAction(e, np.float32(0), np.float32(4)),
    ),
    "rescale_observation": (
        jw.rescale_observation(0, 4),
        lambda e: wrappers.RescaleObservation(e, np.float32(0), np.float32(4)),
    ),
    "cast": (jw.cast_observation("float16"), lambda e: wrappers.DtypeObservation(e, np.float16)),
    "discretize": (jw.discretize_action([3, 4]), lambda e: wrappers.DiscretizeAction(e, (3, 4))),
    "multidiscrete": (
        jw.discretize_action(3, True),
        lambda e: wrappers.DiscretizeAction(e, 3, True),
    ),
    "flatten": (
        jw.chain(NEST, jw.flatten_observation()),
        lambda e: wrappers.FlattenObservation(nested(e)),
    ),
    "select": (
        jw.chain(NEST, jw.select("b")),
        lambda e: wrappers.FilterObservation(nested(e), ["b"]),
    ),
    "sticky": (jw.sticky_action(1), lambda e: wrappers.StickyAction(e, 1 - 1e-9)),
    "skip": (jw.frame_skip(3, max_pool=True), lambda e: wrappers.MaxAndSkipObservation(e, 3)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_namesakes_agree(name, key):
    stage, wrap = PAIRS[name]
    ours, theirs = jw.pipe(Ours(), stage), wrap(Theirs())
    actions = np.asarray(jw.spaces.sample(ours.spec.action, key, 4))
    if name == "clip_action":
        actions = 3 * actions
    start, *steps = play(ours, actions)
    assert_same(start.observation, theirs.reset(seed=0)[0], 1e-5)
    for step, action in zip(steps, actions):
        assert_same(
            [step.observation, step.reward, step.terminated, step.truncated],
            list(theirs.step(action)[:4]),
            1e-5,
        )


def test_totals_and_running_statistics_agree(key):
    ours = jw.pipe(Ours(), jw.record_episodes(), jw.vectorize(3, autoreset=False))
    ours = jw.pipe(ours, jw.normalize_observation(clip=None), jw.normalize_reward(clip=None))
    theirs = wrappers.vector.RecordEpisodeStatistics(gym.vector.SyncVectorEnv([Theirs] * 3))
    theirs = wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(theirs))
    actions = np.asarray(jw.spaces.sample(ours.spec.action, key, (12, 3)))
    theirs.reset(seed=0)
    *_, before_last, last = [theirs.step(action) for action in actions]
    *_, ours_before_last, step = play(ours, actions)
    assert_same(step.observation, last[0], 1e-3)
    assert_same(step.info["episode_return"], last[4]["episode"]["r"], 1e-5)
    assert_same(step.info["episode_length"], last[4]["episode"]["l"])
    # In the last step they differ: Gymnasium drops the discounted sum before adding to it.
    assert_same(ours_before_last.reward, before_last[1], 1e-3)
