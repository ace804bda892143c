import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mujoco_playground import registry, wrapper

import jaxwrap as jw
from tests.suites.support import (
    QUICKLY,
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
def own():
    return registry.load("CartpoleBalance", config_overrides={"impl": "jax", "episode_length": 5})


@pytest.fixture(scope="module")
def env():
    return jw.make("playground/CartpoleBalance", episode_length=5)


@pytest.fixture(scope="module")
def play(env, own):
    def record(state):
        return state, (state.obs, state.reward, state.done, state.metrics)

    def push(key, observation, force):
        return jnp.full(1, force, jnp.float32)

    def step(key, state, action):
        return record(own.step(state, action))

    return side_by_side(env, lambda key: record(own.reset(key)), step, 6, push)


def test_steps_as_playground_does(play):
    first, steps, own_first, own_steps = episode = play(mode=0.5)
    assert_same(first.observation, own_first[0])
    assert_same((steps.observation, steps.reward, steps.terminated, steps.info), own_steps)
    assert ending(episode) == ("truncated", 5)


def test_a_simulation_that_diverges_terminates(play):
    assert ending(play(mode=np.nan)) == ("terminated", 1)


def test_batched_rollout(env):
    trajectory = batched_rollout(env, 6)
    assert np.flatnonzero(trajectory.truncated.all(axis=1)).tolist() == [4]
    assert (trajectory.observation[5] != trajectory.observation[0]).any(axis=1).all()


def test_actions_are_as_wide_as_the_simulation():
    with jax.enable_x64(True):
        assert jw.make("playground/PendulumSwingup").spec.action.dtype == np.float64


def test_training_wrappers_are_refused(own):
    with pytest.raises(TypeError, match="BraxAutoResetWrapper"):
        jw.from_playground(wrapper.wrap_for_brax_training(own))


def test_the_configs_action_repeat_is_played(play):
    env = jw.make("playground/CartpoleBalance", episode_length=5, action_repeat=2)
    start = jax.random.split(jax.random.key(0))[0]  # as in `play`
    push = jw.policy(lambda key, observation: jnp.full(1, 0.5, jnp.float32))
    run = jax.jit(
        lambda: jw.rollout(env, push, start, *env.reset(start), 3)[1], compiler_options=QUICKLY
    )
    ours, frames = run(), play(mode=0.5).steps
    assert_same(ours.next_observation[:2], frames.observation[1::2])
    assert_same(ours.reward[:2], frames.reward[:4].reshape(2, 2).sum(axis=1))
    assert ours.truncated.tolist() == [False, False, True] and env.spec.max_steps == 3


def test_checkpoints(env, tmp_path):
    assert_checkpoints(env, tmp_path)


def test_unknown_name():
    assert_suggests("playground/CartPoleBalance", "CartpoleBalance")


def test_missing_suite(monkeypatch):
    assert_says_how_to_install(monkeypatch, "playground/CartpoleBalance", "mujoco_playground")
