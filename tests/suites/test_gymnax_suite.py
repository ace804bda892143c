import gymnax
import pytest
from flax import struct
from gymnax.environments.classic_control import cartpole
from gymnax.wrappers.purerl import GymnaxWrapper, LogWrapper

import jaxwrap as jw
from tests.suites.support import assert_checkpoints, default_config  # noqa: F401


class Doubled(cartpole.CartPole):
    def step(self, key, state, action, params=None):
        observation, state, reward, *rest = super().step(key, state, action, params)
        return observation, state, 2 * reward, *rest


class Inherited(Doubled):
    pass


class Shifted(cartpole.CartPole):
    def reset(self, key, params=None):
        observation, state = super().reset(key, params)
        return observation + 1, state


def patched():
    env = cartpole.CartPole()
    env.step = Doubled().step
    return env


@pytest.mark.parametrize(
    ("build", "name"),
    [(Doubled, "step"), (Inherited, "step"), (patched, "step"), (Shifted, "reset")],
)
def test_an_override_that_the_raw_step_would_drop_is_refused(build, name):
    with pytest.raises(TypeError, match=f"overrides {name}.*override {name}_env instead"):
        jw.from_gymnax(build())


@pytest.mark.parametrize("wrapper", [GymnaxWrapper, LogWrapper])
def test_wrappers_are_refused(wrapper):
    with pytest.raises(TypeError, match="pass the env inside it"):
        jw.from_gymnax(wrapper(cartpole.CartPole()))


def test_an_override_of_the_raw_step_runs(key):
    class Raw(cartpole.CartPole):
        def step_env(self, key, state, action, params):
            observation, state, reward, *rest = super().step_env(key, state, action, params)
            return observation, state, 2 * reward, *rest

    env = jw.from_gymnax(Raw())
    assert env.step(key, env.reset(key)[0], 0)[1].reward == 2


def test_the_limit_is_known_unless_the_env_has_its_own_rule():
    class Patient(cartpole.CartPole):
        def is_truncated(self, state, params):
            return state.time >= 2 * params.max_steps_in_episode

    assert jw.make("DeepSea-bsuite").spec.max_steps == 8
    assert jw.make("PlanarArm", {"max_steps_in_episode": 7}).spec.max_steps == 7
    assert jw.make("CartPole-v1", {"max_steps_in_episode": float("inf")}).spec.max_steps is None
    assert jw.from_gymnax(Patient()).spec.max_steps is None


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("BernoulliBandit-misc", {"max_steps_in_episode": 150}),
        ("GaussianBandit-misc", None),
        ("MemoryChain-bsuite", None),
        ("MetaMaze-misc", {"punishment": -1.0, "normalize_time": True}),
    ],
)
def test_observations_stay_inside_the_spec(name, params, key):
    env = jw.pipe(jw.make(name, params), jw.autoreset())
    _, steps = jw.rollout(env, None, key, *env.reset(key), 200)
    for seen in steps.observation, steps.next_observation:
        jw.spaces.validate(jw.spaces.batch(env.spec.observation, 200), seen)
    assert steps.done.argmax() < env.spec.max_steps and steps.done.any()


def test_params_of_another_class_are_not_saved():
    @struct.dataclass
    class Windy(cartpole.EnvParams):
        wind: float = 1.0

    with pytest.raises(ValueError, match=r"cannot save the Windy.*dict of changes"):
        jw.to_config(jw.make("CartPole-v1", Windy()))
    usual = gymnax.make("CartPole-v1")[1].replace(gravity=3.0)
    assert jw.from_config(jw.to_config(jw.make("CartPole-v1", usual))).default_params == usual


@pytest.mark.parametrize("name", ["CartPole-v1", "PlanarArm"])
def test_checkpoints(name, tmp_path):
    assert_checkpoints(jw.make(name), tmp_path)
