import json

import jax.numpy as jnp
import numpy as np
import pytest
import xminigrid
from xminigrid import wrappers
from xminigrid.core.constants import Tiles

import jaxwrap as jw
from tests.suites.support import (
    assert_checkpoints,
    assert_same,
    assert_says_how_to_install,
    assert_suggests,
    batched_rollout,
    ending,
    side_by_side,
)

NAME = "MiniGrid-Empty-5x5"
FORWARD, RIGHT = range(2)


@pytest.fixture(scope="module")
def play():
    own, params = xminigrid.make(NAME, max_steps=8)

    def record(step):
        return step, (step.observation, step.reward, step.last(), step.discount == 0)

    def step(key, state, action):
        return record(own.step(params, state, action))

    def walk(key, view, at_a_wall):
        return jnp.where(view[-2, 3, 0] == Tiles.WALL, at_a_wall, FORWARD)

    env = jw.make(f"xminigrid/{NAME}", max_steps=8)
    return side_by_side(env, lambda key: record(own.reset(params, key)), step, 9, walk)


@pytest.mark.parametrize(
    ("at_a_wall", "end"), [(FORWARD, ("truncated", 8)), (RIGHT, ("terminated", 5))]
)
def test_steps_as_xminigrid_does(play, at_a_wall, end):
    first, steps, own_first, own_steps = episode = play(mode=at_a_wall)
    assert_same(first.observation, own_first[0])
    assert_same((steps.observation, steps.reward, steps.done, steps.terminated), own_steps)
    assert ending(episode) == end


def test_params_may_be_changes():
    env = jw.make(f"xminigrid/{NAME}", params={"view_size": 3})
    assert env.spec.observation == jw.Box(0, [12, 11], (3, 3, 2), np.uint8)


def test_batched_rollout_through_an_observation_wrapper():
    own, params = xminigrid.make(NAME, max_steps=3)
    env = jw.from_xminigrid(wrappers.DirectionObservationWrapper(own), params)
    trajectory = batched_rollout(env, 7)
    assert list(trajectory.observation) == ["direction", "img"]
    assert np.flatnonzero(trajectory.truncated.all(axis=1)).tolist() == [2, 5]


def test_auto_reset_is_refused():
    own, params = xminigrid.make(NAME)
    with pytest.raises(TypeError, match="GymAutoResetWrapper"):
        jw.from_xminigrid(wrappers.GymAutoResetWrapper(own), params)


def test_the_limit_follows_the_params():
    env = jw.make(f"xminigrid/{NAME}", max_steps=8)
    params = jw.to_gymnax(env).default_params
    assert env.spec.max_steps == params.max_steps_in_episode == 8
    assert params.replace(max_steps_in_episode=3).max_steps == 3


def test_a_params_object_comes_back_from_a_config_or_is_refused():
    params = xminigrid.make(NAME, view_size=3)[1]
    config = json.dumps(jw.to_config(jw.make(f"xminigrid/{NAME}", params)))
    assert jw.from_config(json.loads(config)).default_params == params
    name = "XLand-MiniGrid-R1-9x9"
    with pytest.raises(ValueError, match="cannot save the RuleSet"):
        jw.to_config(jw.make(f"xminigrid/{name}", xminigrid.make(name)[1]))


def test_checkpoints(tmp_path):
    assert_checkpoints(jw.make(f"xminigrid/{NAME}"), tmp_path)


def test_unknown_name():
    assert_suggests("xminigrid/MiniGrid-Empty-5x5-v0", "MiniGrid-Empty-5x5")


def test_missing_suite(monkeypatch):
    assert_says_how_to_install(monkeypatch, "xminigrid/MiniGrid-Empty-5x5", "xminigrid")
