import jax
import numpy as np
import pytest
from craftax.craftax_env import make_craftax_env_from_name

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

NAME = "Craftax-Classic-Symbolic-v1"


@pytest.fixture(scope="module")
def own():
    return make_craftax_env_from_name(NAME, auto_reset=False)


@pytest.fixture(scope="module")
def env():
    return jw.make(f"craftax/{NAME}", params={"max_timesteps": 130})


@pytest.fixture(scope="module")
def play(env, own):
    def reset(key):
        return own.reset(key, env.default_params)[::-1]

    def step(key, state, action):
        observation, state, *rest = own.step(key, state, action, env.default_params)
        return state, (observation, *rest, state.player_health)

    return side_by_side(env, reset, step, 130)


def test_steps_as_craftax_does(play):
    kinds = set()
    for seed in range(8):
        first, steps, own_first, (*own_steps, health) = episode = play(seed)
        assert_same(first.observation, own_first)
        own_steps[-1]["discount"] = health > 0  # Craftax's is 0 at a time-out too
        assert_same([steps.observation, steps.reward, steps.done, steps.info], own_steps)
        kind, length = ending(episode)
        assert ("terminated" in kind, "truncated" in kind) == (health[-1] <= 0, length == 130)
        kinds.add(kind)
    assert kinds >= {"terminated", "truncated"}


def test_batched_rollout_with_other_params(env):
    trajectory = batched_rollout(env, 3, params=env.default_params.replace(max_timesteps=2))
    assert np.flatnonzero(trajectory.truncated.all(axis=1)).tolist() == [1]
    assert not trajectory.terminated.any()


def test_pixels_and_static_params(own, key):
    static = own.default_static_params().replace(max_cows=1)
    env = jw.make("craftax/Craftax-Classic-Pixels-v1", static_env_params=static)
    image = env.spec.observation
    assert (image.shape, image.low.min(), image.high.max()) == ((63, 63, 3), 0, 1)
    assert env.unwrap(jax.eval_shape(env.reset, key)[0]).cows.mask.shape == (1,)


def test_the_limit_follows_the_params(env):
    params = jw.to_gymnax(env).default_params
    assert env.spec.max_steps == params.max_steps_in_episode == 130
    assert params.replace(max_steps_in_episode=7).max_timesteps == 7


def test_an_overridden_step_is_refused(own):
    class Doubled(type(own)):
        def step(self, key, state, action, params=None):
            observation, state, reward, *rest = super().step(key, state, action, params)
            return observation, state, 2 * reward, *rest

    with pytest.raises(TypeError, match=r"Doubled overrides step.*override step_env"):
        jw.from_craftax(Doubled())


def test_checkpoints(env, tmp_path):
    assert_checkpoints(env, tmp_path)


def test_unknown_name():
    assert_suggests("craftax/Craftax-Symbolic", "Craftax-Symbolic-v1")


def test_missing_suite(monkeypatch):
    assert_says_how_to_install(monkeypatch, "craftax/Craftax-Symbolic-v1", "craftax.craftax_env")
