import jax.numpy as jnp
import numpy as np
import pytest
from brax import envs

import jaxwrap as jw
from tests.suites.support import (
    assert_checkpoints,
    assert_same,
    assert_says_how_to_install,
    assert_suggests,
    batched_rollout,
    default_config,  # noqa: F401
    ending,
    side_by_side,
)


@pytest.fixture(scope="module")
def play():
    own = envs.create("inverted_pendulum", episode_length=12, auto_reset=False, backend="spring")
    env = jw.make("brax/inverted_pendulum", episode_length=12, backend="spring")

    def record(state):
        return state, (state.obs, state.reward, state.done, state.info["truncation"])

    def push(key, observation, force):
        return jnp.full(1, force, jnp.float32)

    def step(key, state, action):
        return record(own.step(state, action))

    return side_by_side(env, lambda key: record(own.reset(key)), step, 14, push)


@pytest.mark.parametrize(("force", "kind"), [(0.0, "truncated"), (1.0, "terminated")])
def test_steps_as_brax_does(play, force, kind):
    first, steps, own_first, (observation, reward, done, truncation) = episode = play(mode=force)
    assert_same(first.observation, own_first[0])
    assert_same((steps.observation, steps.reward), (observation, reward))
    assert_same((steps.done, steps.truncated), (done, truncation))
    assert ending(episode)[0] == kind


def test_the_usual_limit_and_the_suites_own_state(key):
    env = jw.make("brax/fast")
    (state, _, _), trajectory = jw.rollout(env, None, key, *env.reset(key), 1000, keep="truncated")
    assert np.flatnonzero(trajectory.truncated).tolist() == [999]
    assert env.spec.max_steps == 1000
    assert isinstance(env.unwrap(state), envs.State)
    assert env.stages == ()


def test_batched_rollout_with_nested_observations():
    env = jw.make("brax/fast", episode_length=3, obs_mode="dict_state", asymmetric_obs=True)
    trajectory = batched_rollout(env, 7)
    assert list(trajectory.observation) == ["privileged_state", "state"]
    assert np.flatnonzero(trajectory.truncated.all(axis=1)).tolist() == [2, 5]


@pytest.mark.parametrize("auto_reset", [True, False])
def test_training_wrappers_are_refused(auto_reset):
    with pytest.raises(TypeError, match="pass the env inside it"):
        jw.from_brax(envs.Wrapper(envs.create("fast", auto_reset=auto_reset)))


def test_bad_options_are_refused(key):
    with pytest.raises(ValueError, match="episode_length must be a whole number"):
        jw.make("brax/fast", episode_length=0)
    with pytest.raises(ValueError, match="no params"):
        jw.make("brax/fast", params={"dt": 0.1})
    with pytest.raises(ValueError, match="no params"):
        jw.make("brax/fast").reset(key, {"dt": 0.1})


def test_checkpoints(tmp_path):
    assert_checkpoints(jw.make("brax/inverted_pendulum", backend="spring"), tmp_path)


def test_a_wrapper_is_judged_by_its_class_and_not_its_name():
    class Renamed(envs.training.AutoResetWrapper):
        pass

    class LogEpisodeWrapper(envs.Wrapper):
        pass

    with pytest.raises(TypeError, match="Renamed does what jaxwrap has to do"):
        jw.from_brax(Renamed(envs.get_environment("fast")))
    assert jw.from_brax(LogEpisodeWrapper(envs.get_environment("fast")), 7).spec.max_steps == 7


def test_unknown_name():
    assert_suggests("brax/hoper", "hopper")


def test_missing_suite(monkeypatch):
    assert_says_how_to_install(monkeypatch, "brax/hopper", "brax.envs")
