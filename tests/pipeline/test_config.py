import dataclasses
import enum
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml

import jaxwrap as jw
from tests.strategies import Pair
from tests.support import Script, assert_same, play

# Written by version 1 of the format. Never edit it: every later release must read it.
STORED = """{"version": 1, "env": {"name": "make", "args": {"name": "Pendulum-v1", "params": {"g": 9.0}}},
"stages": [
  {"name": "scale_observation", "args": {"scales": {"__dict__": [[{"__tuple__": [2]}, 8]]}, "fields": null}},
  {"name": "add_noise", "args": {"std": 0.0, "fields": {"__tuple__": [{"__ellipsis__": []}, {"__slice__": [2, null, null]}]}}},
  {"name": "clip_observation", "args": {"low": {"__array__": [[0, 0, {"__float__": "-inf"}], "float32"]}, "high": null, "fields": null}},
  {"name": "vectorize", "args": {"num_envs": 2, "autoreset": true}}]}"""  # noqa: E501


@jw.register
def reward_bonus(amount):
    return jw.map_reward(lambda reward: reward + amount)


def through_json(env, /, **options):
    return jw.from_config(json.loads(json.dumps(jw.to_config(env), allow_nan=False)), **options)


def test_a_stored_config_opens(default_config):
    env = jw.from_config(json.loads(STORED))
    assert env.spec.observation == jw.Box([0, 0, -1], 1)
    assert env.num_envs == 2 and env.default_params.g == 9


def test_a_pipeline_round_trips_through_strict_json():
    env = jw.pipe(
        jw.make("PlanarArm", camera=(8, 6)),
        jw.scale_observation([(("joints", "velocity", np.s_[..., :1]), 2.0)]),
        jw.clip_observation(np.float32([0, -1]), np.inf, fields=["goal"]),
        jw.chain(jw.cast_observation(jnp.float16, fields="goal"), reward_bonus(3)),
        jw.frame_skip(2),
        jw.vectorize(2),
        jw.normalize_reward(clip=None),
    )
    assert through_json(env) == env
    assert through_json(jw.freeze(env)) == jw.freeze(env) != env


def test_params_and_a_users_own_env():
    env = jw.make("Pendulum-v1", params=jw.make("Pendulum-v1").default_params.replace(g=3.0))
    assert_same(play(through_json(env), 2), play(env, 2))
    own = jw.pipe(Script(), jw.time_limit(2))
    assert through_json(own, env=own.source) == own
    with pytest.raises(ValueError, match="pass one as env="):
        through_json(own)


@pytest.mark.parametrize("stage", [jw.map_reward(abs), jw.Transform(), jw.Wrapper])
def test_code_is_never_saved(stage):
    with pytest.raises(ValueError, match=r"@jw\.register"):
        jw.to_config(jw.pipe(Script(), stage))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 1"),
        ({"stage": []}, "keys"),
        ({"stages": [{"name": "os.getcwd"}]}, "no factory is registered"),
        ({"stages": [{"name": "frame_stak"}]}, "frame_stack"),
        ({"stages": [{"name": "frame_stack", "args": {"n": 2}}]}, "it takes \\['size'"),
    ],
)
def test_a_bad_config_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        jw.from_config(json.loads(STORED) | change)


@jw.register
def passing_on(note):
    return lambda env: jw.Wrapper(env)


def test_a_registered_function_stage_round_trips():
    env = jw.pipe(jw.make("CartPole-v1"), passing_on("hello"), jw.vectorize(2))
    assert jw.from_config(jw.to_config(env)) == env
    assert "passing_on('hello')" in repr(env)


@jw.register
def labelled(label, *stages, mesh="cube.obj", on=True):
    return jw.chain(*stages) if on else jw.chain()


def test_a_config_as_typed_in_yaml_gives_what_was_meant():
    typed = """
    version: 1
    env: {name: make, args: {name: Pendulum-v1, params: {dt: 5e-2}}}
    stages:
      - {name: add_noise, args: {std: 1e-3}}
      - {name: clip_observation, args: {low: [-inf, 0, -1e0]}}
      - {name: reward_bonus, args: {amount: 1e-2}}
      - {name: time_limit, args: {steps: 1e3}}
      - {name: vectorize, args: {num_envs: 2, autoreset: "false"}}
    """
    assert jw.from_config(yaml.safe_load(typed)) == jw.pipe(
        jw.make("Pendulum-v1", params={"dt": 0.05}),
        jw.add_noise(0.001),
        jw.clip_observation([-np.inf, 0, -1.0]),
        reward_bonus(0.01),
        jw.time_limit(1000),
        jw.vectorize(2, autoreset=False),
    )
    with pytest.raises(ValueError, match="vectorize: autoreset must be True or False, got 'no'"):
        jw.vectorize(2, autoreset="no")


def test_text_nested_chains_and_star_arguments_come_back():
    stage = labelled("1e-3", jw.chain(jw.time_limit(3), jw.frame_stack(2)), mesh="false")
    env = jw.pipe(jw.make("CartPole-v1"), stage)
    assert through_json(env) == env


class Colour(enum.IntEnum):
    RED = 1


@dataclasses.dataclass
class Settings:
    size: int = 1


@pytest.mark.parametrize("label", [Settings(), Colour.RED, Pair(1, 2), {1}, jax.random.key(0)])
def test_what_cannot_come_back_is_refused_when_saving(label):
    with pytest.raises(ValueError, match="would not come back"):
        jw.to_config(jw.pipe(jw.make("CartPole-v1"), labelled(label)))
