"""A simulator's steps are those of a plain loop over separate envs, whatever its mode."""

import functools
import operator
import pickle

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.simulators.support import (
    Counter,
    Walker,
    assert_like_separate_envs,
    random_play,
    vector,
)
from tests.support import assert_same, column, play

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
WALKERS = [functools.partial(Walker, length) for length in (2, 3, 6)]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize(("kind", "x64"), [("sync", False), ("async", True)])
def test_nested_spaces_with_ends_in_none_some_and_all_envs(kind, x64, mode):
    with jax.enable_x64(x64):
        env = jw.from_gymnasium(vector(WALKERS, kind, mode, copy=False))
        seed, steps = random_play(env, 14)
    env.close()
    assert set(steps.done.sum(1)) == {0, 1, 3}
    assert steps.reward.dtype == steps.observation["body"][0].dtype == ("f8" if x64 else "f4")
    assert_like_separate_envs(steps, seed, [f() for f in WALKERS], {"t": operator.itemgetter("t")})
    assert sorted(steps.info) == ["pose", "start", "t"] and not steps.info["start"].any()
    assert_same(steps.info["pose"]["ahead"], steps.next_observation["body"][0][..., 0] > 0)


@pytest.mark.parametrize(("kind", "mode"), [("sync", "NextStep"), ("async", "SameStep")])
@pytest.mark.parametrize(
    ("name", "limit"), [("CartPole-v1", 20), ("LunarLander-v3", 75), ("HalfCheetah-v5", 30)]
)
def test_frame_stacks_and_totals_are_those_of_gymnasiums_wrappers(name, limit, kind, mode):
    options = {"vectorization_mode": kind, "vector_kwargs": {"autoreset_mode": mode}}
    env = jw.make(f"gymnasium/{name}", num_envs=3, max_episode_steps=limit, **options)
    env = jw.pipe(env, jw.frame_stack(3), jw.record_episodes(), jw.vectorize(3))
    seed, steps = random_play(env, 160)
    env.close()

    def alone():
        stacked = gym.wrappers.FrameStackObservation(gym.make(name, max_episode_steps=limit), 3)
        return gym.wrappers.RecordEpisodeStatistics(stacked)

    entries = {
        "episode_return": lambda info: info.get("episode", {}).get("r"),
        "episode_length": lambda info: info.get("episode", {}).get("l"),
    }
    if name == "HalfCheetah-v5":
        entries["x_velocity"] = operator.itemgetter("x_velocity")
    assert_like_separate_envs(steps, seed, [alone() for _ in range(3)], entries)
    assert steps.truncated.any() and steps.terminated.any() == (name != "HalfCheetah-v5")
    assert env.spec.max_steps == limit


def test_one_env_is_a_batch_of_one_and_the_key_seeds_it():
    env = jw.from_gymnasium(gym.make("CartPole-v1"))
    (seed, steps), (_, again) = (random_play(env, 60) for _ in range(2))
    assert_like_separate_envs(steps, seed, [gym.make("CartPole-v1")])
    assert_same(steps, again)
    assert (env.reset(jax.random.PRNGKey(1))[1].observation != steps.observation[0]).all()
    assert (env.num_envs, env.spec.max_steps) == (1, 500)


def test_an_action_at_a_rounded_bound_is_inside_the_simulators_space():
    env = jw.pipe(jw.from_gymnasium(Walker()), jw.clip_action())
    start, step = play(env, [{"push": [[9.0, -9.0]], "gear": [1]}])
    assert_same(
        step.observation["body"][0] - start.observation["body"][0], np.array([[0.1, -0.1]]), 1e-6
    )


class PureCounter(jw.Env):
    spec = jw.Spec(jw.Box(0, 99, (2,)), jw.Discrete(2))

    def reset(self, key, params=None):
        return self.step(key, jnp.int32(-1), 0)

    def step(self, key, t, action, params=None):
        t = t + 1
        return t, jw.TimeStep(jnp.full(2, t, "float32"), 1.0, t == 6, info={"lives": 3 - t // 2})


class Doubled(jw.Wrapper):
    def step(self, key, state, action, params=None):
        state, step = self.env.step(key, state, action, params)
        return state, step.replace(reward=2 * step.reward)


def with_lives(spec, key, memory, step):
    return memory, step.replace(observation=step.observation + step.info["lives"])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_one_program_serves_both_kinds_of_env(mode, key):
    def run(env):
        env = jw.pipe(
            env,
            jw.record_episodes(),
            jw.frame_stack(2),
            jw.episodic_life(),
            jw.vectorize(2),
            jw.Transform(obs_fn=with_lives),
            jw.time_aware(),
            jw.scale_observation(jw.tunable("scale", 2.0, 1.0, 4.0), fields="observation"),
            Doubled,
            jw.normalize_reward(),
        )
        (state, step, _), before = jw.rollout(env, None, key, *env.reset(key), 3)
        start = env.reset_where(key, state, step, [True, False])
        _, after = jw.rollout(env, None, key, *start, 9)
        return before, after, jw.episode_stats(after)

    ours = run(jw.from_gymnasium(vector([Counter] * 2, mode=mode)))
    assert_same(ours, run(PureCounter()), tolerance=1e-6)
    assert ours[2]["episode_return"] == 6 and ours[1].terminated[:6, 0].sum() == 3


def test_evaluation_checks_and_configs(key):
    env = jw.pipe(jw.make("gymnasium/CartPole-v1", num_envs=2), jw.clip_reward(0, 0.5))
    score = jw.evaluate(env, None, key)
    assert score["num_episodes"] == 2 and score["episode_return"] == score["episode_length"] > 7
    assert "FAIL" not in repr(jw.check(env, num_steps=30))
    assert "gymnasium/CartPole-v1" in repr(env)
    # Each has a simulator of its own, so they can take turns.
    envs = env, jw.from_config(jw.to_config(env)), pickle.loads(pickle.dumps(env))
    assert len(set(envs)) == 3
    states = [each.reset(key)[0] for each in envs]
    steps = [each.step(key, state, [0, 1])[1] for each, state in zip(envs, states)]
    assert_same(steps[1:], steps[:2])


def test_info_that_comes_late_is_declared():
    def make(**options):
        return jw.from_gymnasium(Counter(lambda: {"goal": {"hit": True}, "id": 2**40}), **options)

    steps = play(make(info={"goal": {"hit": jw.Box(dtype=bool)}, "id": None}), 4)
    assert [step.info["goal"]["hit"].item() for step in steps] == [0, 0, 0, 1, 0]
    assert column(steps, "reward") == [[0], [1], [1], [1], [1]]
    with pytest.warns(UserWarning, match="no info '(goal/hit|id)'.*declare it"):
        play(make(), 4)
    with pytest.raises(ValueError, match=r"'info/id' is .* does not fit int32"):
        play(make(info={"goal": None, "id": jw.Box(dtype="int32")}), 4)


class Thrifty(Counter):
    """Writes each observation over the last, and reports a cost in the type that it has."""

    def __init__(self, cost):
        self.cost, self.shown = cost, np.zeros(2, "float32")

    def reset(self, *, seed=None, options=None):
        self.shown[:] = 0
        return self.shown, {}

    def step(self, action):
        self.shown += 1
        return self.shown, 1.0, self.shown[0] == 2, False, {"a": {"cost": self.cost}}


@pytest.mark.parametrize(
    ("kind", "mode"), [("sync", "NextStep"), ("sync", "SameStep"), ("async", "NextStep")]
)
def test_no_value_is_cast_to_the_first_envs_type_or_written_over(kind, mode):
    makers = [functools.partial(Thrifty, cost) for cost in (False, 2, 0.5)]
    env = jw.from_gymnasium(vector(makers, kind, mode))
    _, steps = random_play(env, 3)
    env.close()
    assert steps.info["a"]["cost"].tolist() == [[0, 2, 0.5]] * 3
    assert steps.next_observation[:, 0, 0].tolist() == [1, 2, 1]


def test_a_wrappers_time_limit_is_the_specs():
    wrappers = [lambda env: gym.wrappers.TimeLimit(env.unwrapped, 900)]
    assert jw.make("gymnasium/CartPole-v1", wrappers=wrappers).spec.max_steps == 900


def test_a_name_that_lacks_its_suite_says_so():
    with pytest.raises(ValueError, match="'gymnasium/Hopper-v5'"):
        jw.make("Hopper-v5", num_envs=4)
    with pytest.raises(TypeError, match=r"num_envs is for the simulators.*jw.vectorize"):
        jw.make("CartPole-v1", num_envs=4)
