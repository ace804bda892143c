import copy
import gc
import weakref
from collections import OrderedDict
from typing import NamedTuple

import chex
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

import jaxwrap as jw

# The checker reports most faults as warnings. Those ignored here are only advice.
pytestmark = pytest.mark.filterwarnings(
    "error:.*WARN",
    "ignore:.*(infinity|symmetric and normalized|alternative render|unwrapped version)",
)

SPACES = [
    (spaces.Box(-1, 2, (2, 3)), jw.Box(-1, 2, (2, 3))),
    (spaces.Box(np.float32([0, -np.inf]), np.float32([1, 5])), jw.Box([0, -np.inf], [1, 5])),
    (spaces.Box(0, 255, (2, 2), np.uint8), jw.Box(shape=(2, 2), dtype=np.uint8)),
    (spaces.Box(0, 1, (2,), bool), jw.Box(shape=(2,), dtype=bool)),
    (spaces.Box(0, 1, ()), jw.Box(0, 1)),
    (spaces.Discrete(3, start=-1), jw.Discrete(3, start=-1)),
    (spaces.MultiDiscrete([2, 5], start=[1, -2]), jw.Discrete([2, 5], start=[1, -2])),
    (spaces.MultiDiscrete([[2, 3], [4, 5]]), jw.Discrete([[2, 3], [4, 5]])),
    (spaces.MultiBinary(3), jw.Box(0, 1, (3,), np.int8)),
    (spaces.MultiBinary((2, 3)), jw.Box(0, 1, (2, 3), np.int8)),
    (
        spaces.Dict(z=spaces.Discrete(2), a=spaces.Tuple([spaces.Box(0, 1), spaces.Discrete(4)])),
        OrderedDict(z=jw.Discrete(2), a=(jw.Box(0, 1, (1,)), jw.Discrete(4))),
    ),
    (
        spaces.Dict({"z": spaces.Discrete(2), "a": spaces.Box(0, 1)}),
        {"z": jw.Discrete(2), "a": jw.Box(0, 1, (1,))},
    ),
    (
        spaces.Dict({10: spaces.Discrete(2), 9: spaces.Discrete(3)}),
        OrderedDict({9: jw.Discrete(3), 10: jw.Discrete(2)}),
    ),
]


@pytest.mark.parametrize(("theirs", "ours"), SPACES)
def test_spaces_convert_both_ways_and_flatten_alike(theirs, ours):
    assert jax.tree.flatten(jw.from_gymnasium_space(theirs)) == jax.tree.flatten(ours)
    converted = jw.to_gymnasium_space(ours)
    assert converted == theirs
    theirs.seed(0)
    value = theirs.sample()
    for space in (theirs, converted):
        np.testing.assert_array_equal(jw.spaces.flatten(ours, value), spaces.flatten(space, value))


@pytest.mark.parametrize("space", [spaces.Text(3), spaces.Sequence(spaces.Discrete(2))])
def test_other_spaces_are_refused(space):
    with pytest.raises(ValueError, match=f"cannot convert a {type(space).__name__}; use"):
        jw.from_gymnasium_space(spaces.Dict(x=space))
    with pytest.raises(ValueError, match=r"build one from jw\.Box"):
        jw.to_gymnasium_space(space)


class Panel(NamedTuple):
    time: object
    dials: object


class Counter(jw.Env):
    """Counts up, and terminates on the action 1."""

    spec = jw.Spec(
        Panel(jw.Discrete(99), [jw.Box(0, 1, dtype=jnp.bfloat16), jw.Discrete([2, 3])]),
        jw.Discrete(2),
    )

    def reset(self, key, params=None):
        return 0, jw.TimeStep(Panel(0, [0.5, jnp.array([1, 2])]))

    def step(self, key, time, action, params=None):
        observation, info = Panel(time + 1, [0.5, jnp.array([1, 2])]), {"clock": {"time": time + 1}}
        return time + 1, jw.TimeStep(observation, 1.0, action == 1, info=info)


@pytest.mark.parametrize(
    "build", [lambda: jw.make("CartPole-v1"), lambda: jw.make("PlanarArm", camera=8), Counter]
)
def test_an_env_passes_the_checker(build):
    check_env(jw.to_gymnasium(build()))


def test_the_seed_decides_the_episodes():
    env = jw.to_gymnasium(jw.make("CartPole-v1"))
    a, b, c, d, e = (tuple(env.reset(seed=seed)[0]) for seed in (0, None, 0, None, 1))
    assert (a, b) == (c, d) and len({a, b, e}) == 3


def test_an_auto_resetting_env_shows_its_last_observation():
    env = jw.to_gymnasium(jw.pipe(Counter(), jw.time_limit(2), jw.autoreset()))
    assert list(env.reset()[0]) == ["time", "dials"]
    env.step(0)
    observation, *rest = env.step(0)
    assert observation["time"] == 2 and rest == [1.0, False, True, {"clock": {"time": 2}}]


def test_a_batch_acts_as_gymnasiums_own_vector_env():
    single = jw.pipe(Counter(), jw.time_limit(3))
    ours = jw.to_gymnasium(jw.pipe(single, jw.vectorize(3)))
    theirs = SyncVectorEnv(
        [lambda: jw.to_gymnasium(single)] * 3, autoreset_mode=AutoresetMode.SAME_STEP
    )
    assert isinstance(ours, VectorEnv)
    assert ours.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
    for name in ("observation_space", "action_space"):
        assert getattr(ours, name) == getattr(theirs, name)
        assert getattr(ours, f"single_{name}") == getattr(theirs, f"single_{name}")

    ours, theirs = map(gymnasium.wrappers.vector.DictInfoToList, (ours, theirs))
    chex.assert_trees_all_equal(ours.reset(seed=0), theirs.reset(seed=0))
    for actions in np.array([[0, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]):
        (*got, infos), (*expected, expected_infos) = ours.step(actions), theirs.step(actions)
        chex.assert_trees_all_equal(got, expected)
        assert got[0] in ours.observation_space
        for info, expected_info in zip(infos, expected_infos, strict=True):
            if "final_obs" in expected_info:
                del expected_info["clock"]  # the info of a reset, which auto-reset does not report
            chex.assert_trees_all_equal(info, expected_info)


def test_a_reset_mask_resets_those_envs_as_gymnasiums_own_does():
    ours = jw.to_gymnasium(jw.pipe(Counter(), jw.vectorize(3)))
    theirs = SyncVectorEnv([lambda: jw.to_gymnasium(Counter())] * 3)
    results = []
    for env in ours, theirs:
        env.reset(seed=0)
        env.step(np.zeros(3, int))
        observation, info = env.reset(options={"reset_mask": np.array([True, False, True])})
        results.append((observation, info["_clock"], env.step(np.zeros(3, int))[0]))
    chex.assert_trees_all_equal(*results)
    assert results[0][-1]["time"].tolist() == [1, 2, 1]


def test_misuse_is_refused():
    with pytest.raises(ValueError, match="remove autoreset=False"):
        jw.to_gymnasium(jw.pipe(Counter(), jw.vectorize(2, autoreset=False)))
    with pytest.raises(ValueError, match=r"reduce it with jw\.map_reward"):
        jw.to_gymnasium(jw.pipe(Counter(), jw.map_reward(lambda r: jnp.stack([r, r]))))
    with pytest.raises(ValueError, match="takes no options"):
        jw.to_gymnasium(Counter()).reset(options={"level": 3})
    with pytest.raises(TypeError, match=r"jw\.as_transform"):
        jw.wrap_gymnasium(Robot(), jw.normalize_observation())
    with pytest.raises(TypeError, match="wrap each env"):
        jw.wrap_gymnasium(SyncVectorEnv([Robot]), jw.chain())
    for env in (jw.to_gymnasium(Counter()), jw.wrap_gymnasium(Robot(), jw.chain())):
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(0)


class Robot(gymnasium.Env):
    """Sees the action that it got, in float64, and reports things that are not arrays."""

    observation_space = spaces.Dict(z=spaces.Box(-4, 4, (2,), float), a=spaces.Discrete(2))
    action_space = spaces.Box(-4, 4, (2,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"a": 0, "z": self.np_random.uniform(size=2)}, {"options": options}

    def step(self, action):
        assert type(action) is np.ndarray and action.dtype == float
        info = {"log": "moved", "handle": len, "heat": action.sum()}
        return {"a": 1, "z": action}, 3, False, False, info


@pytest.mark.parametrize("build", [Robot, lambda: gymnasium.make("Pendulum-v1")])
def test_the_wrapper_passes_the_checker(build):
    transform = jw.chain(jw.rescale_action(), jw.frame_stack(2), jw.record_episodes())
    check_env(jw.wrap_gymnasium(build(), transform), skip_render_check=True)


def test_the_wrapper_transforms_both_ways_and_starts_each_episode_afresh():
    transform = jw.chain(
        jw.rescale_action(),
        jw.flatten_observation(),
        jw.frame_stack(2),
        jw.clip_reward(-1, 1),
        jw.time_limit(2),
        jw.record_episodes(),
    )
    env = jw.wrap_gymnasium(Robot(), transform)
    assert env.action_space == spaces.Box(-1, 1, (2,), jnp.result_type(float).type)
    for _ in range(2):
        first, info = env.reset(seed=3, options={"slow": True})
        np.testing.assert_allclose(first[0, :2], Robot().reset(seed=3)[0]["z"], rtol=1e-6)
        assert info["options"] == {"slow": True}
        assert env.step([0.5, 0.25])[1:4] == (1.0, False, False)
        observation, _, _, truncated, info = copy.deepcopy(env).step(np.array([-7.0, 0]))
        assert observation.tolist() == [[2, 1, 0, 1], [-4, 0, 0, 1]] and truncated
        assert (info["log"], info["handle"], info["episode_return"]) == ("moved", len, 2)


def test_the_wrappers_draws_follow_the_seed():
    env = jw.wrap_gymnasium(Robot(), jw.sticky_action(0.5))

    def play(seed):
        env.reset(seed=seed)
        return tuple(env.step(np.full(2, x))[0]["z"][0] for x in np.linspace(1, 2, 24))

    a, b, c, d, e = map(play, (0, None, 0, None, 1))
    assert (a, b) == (c, d) and len({a, b, e}) == 3


def test_a_transform_reads_the_info_that_is_declared():
    too_hot = jw.terminate_when(lambda step: step.info["heat"] > 3)
    with pytest.raises(KeyError, match="declare it"):
        jw.wrap_gymnasium(Robot(), too_hot)
    env = jw.wrap_gymnasium(Robot(), too_hot, info={"heat": jw.Box()})
    env.reset()
    assert [env.step(np.full(2, x))[2] for x in (1.0, 2.0)] == [False, True]


def test_a_nan_action_never_reaches_a_clipped_env():
    env = jw.wrap_gymnasium(Robot(), jw.chain(jw.clip_action(), jw.frame_stack(2)))
    env.reset()
    with pytest.raises(ValueError, match="NaN"):
        env.step([0.0, np.nan])


def test_a_trained_pipelines_preprocessing_comes_out_the_same(key):
    arm = jw.make("PlanarArm", camera=None)
    trained = jw.pipe(
        arm,
        jw.flatten_action(),
        jw.scale_action(0.5),
        jw.frame_stack(2),
        jw.flatten_observation(),
        jw.vectorize(8),
        jw.normalize_observation(),
        jw.normalize_reward(),
    )
    (state, _, _), steps = jw.rollout(trained, None, key, *trained.reset(key), 20)
    statistics = jw.statistics(state)

    frozen = jw.freeze(trained)
    state, first = frozen.reset(key, statistics=statistics)
    _, expected = jw.rollout(frozen, None, key, state, first, 10)
    expected = jax.tree.map(lambda x: np.asarray(x)[:, 0], expected)

    class SameStart(jw.Wrapper):
        def reset(self, _, params=None):
            return self.env.reset(jax.random.split(key, 8)[0])

    env = jw.wrap_gymnasium(jw.to_gymnasium(SameStart(arm)), jw.as_transform(trained, statistics))
    np.testing.assert_allclose(env.reset()[0], expected.observation[0], atol=1e-4)
    observations, rewards = zip(*(env.step(action)[:2] for action in expected.action))
    np.testing.assert_allclose(observations, expected.next_observation, atol=1e-4)
    np.testing.assert_allclose(rewards, expected.reward, atol=1e-4)

    batch = jw.to_gymnasium(frozen, statistics=statistics)
    batch.reset(seed=0)
    batch.step(np.asarray(steps.action[0]))
    chex.assert_trees_all_equal(jw.statistics(batch.state), statistics)


def test_running_statistics_outlive_a_reset():
    env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(2), jw.normalize_observation())
    batch = jw.to_gymnasium(env)
    batch.reset(seed=0)
    batch.step(np.zeros(2, int))
    batch.reset(seed=0)
    assert jw.statistics(batch.state)["normalize_observation"]["observation"].count[0] == 6


BIG, NOW = 2**33 + 5, 1.7e9 + 0.001


class Logger(gymnasium.Env):
    """Has values that 32 bits do not hold, and keeps the action that it got."""

    observation_space = spaces.Dict(
        id=spaces.Box(0, 2**40, (1,), np.int64),
        time=spaces.Box(0, 1e300, (1,), float),
        x=spaces.Box(-1, 1, (1,), float),
    )
    action_space = spaces.Dict(
        force=spaces.Box(-0.1, 0.1, (2,), float),
        stamp=spaces.Box(0, np.inf, (1,), float),
        ticket=spaces.Box(0, 2**40, (1,), np.int64),
    )

    def reset(self, *, seed=None, options=None):
        return {"id": np.array([BIG]), "time": np.array([NOW]), "x": np.array([0.5])}, {}

    def step(self, action):
        self.got = action
        return self.reset()[0], 0.1, False, False, {"serial": BIG}


def logged(env, force=(0.0, 0.0)):
    return env.step({"force": np.array(force), "stamp": [NOW], "ticket": [BIG]})


@pytest.mark.parametrize(
    "stack",
    [
        lambda: jw.frame_stack(2, fields="x"),
        lambda: jw.map_observation(lambda x: 2 * x, fields="x"),
    ],
)
def test_what_no_stage_touches_passes_as_it_came(stack, default_config):
    transform = jw.chain(stack(), jw.rename({"id": "name"}), jw.rescale_action(fields="force"))
    env = jw.wrap_gymnasium(Logger(), transform, info={"serial": jw.Box(dtype=int)})
    first, _ = env.reset()
    observation, reward, _, _, info = logged(env)
    for seen in first, observation:
        assert seen in env.observation_space
        assert (seen["name"].tolist(), seen["time"].tolist()) == ([BIG], [NOW])
    assert (reward, info["serial"]) == (0.1, BIG)
    assert (env.env.got["ticket"].tolist(), env.env.got["stamp"].tolist()) == ([BIG], [NOW])
    assert env.action_space["ticket"] == Logger.action_space["ticket"]


def test_a_value_that_does_not_fit_is_refused_only_where_it_is_used(default_config):
    with pytest.raises(ValueError, match=f"'observation/id': {BIG} does not fit int32; leave"):
        jw.wrap_gymnasium(Logger(), jw.delay_observation(1)).reset()
    env = jw.wrap_gymnasium(Logger(), jw.chain(jw.select("x"), jw.delay_action(1)))
    assert env.reset()[0] == {"x": 0.5}
    with pytest.raises(ValueError, match=f"'action/ticket': {BIG} does not fit int32"):
        logged(env)


def test_a_cast_to_32_bits_is_made(default_config):
    env = jw.wrap_gymnasium(Logger(), jw.cast_observation("float32", fields="x"))
    observation, _ = env.reset()
    assert (observation["x"].dtype, observation["time"].dtype) == (np.float32, np.float64)


@pytest.mark.parametrize("stage", [jw.clip_action, jw.rescale_action])
def test_the_agents_extremes_are_inside_the_envs_own_space(stage, default_config):
    env = jw.wrap_gymnasium(Logger(), stage(fields="force"))
    env.reset()
    logged(env, (env.action_space["force"].low[0], env.action_space["force"].high[1]))
    assert env.env.got["force"].tolist() == [-0.1, 0.1]


def test_a_wrapper_runs_the_values_that_it_was_built_from_and_then_lets_go():
    class Gain:
        value = 2.0

        def __call__(self, spec, key, memory, step):
            return memory, step.replace(reward=self.value * step.reward)

    gain = Gain()
    env, alive = jw.wrap_gymnasium(Robot(), jw.Transform(obs_fn=gain)), weakref.ref(gain)
    gain.value = 5.0
    env.reset()
    assert env.step(np.zeros(2))[1] == 6
    del env, gain
    gc.collect()
    assert alive() is None
