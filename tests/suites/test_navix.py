import jax.numpy as jnp
import navix
import numpy as np
import pytest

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

NAME = "Navix-Empty-5x5-v0"
LEFT, RIGHT, FORWARD = range(3)


@pytest.fixture(scope="module")
def env():
    return jw.make(f"navix/{NAME}", max_steps=5)


@pytest.fixture(scope="module")
def play(env):
    own = navix.make(NAME, max_steps=5)

    def record(step):
        return step, (step.observation, step.reward, step.info, step.step_type)

    def step(key, state, action):
        return record(own.step(state, action))

    def walk(key, grid, turn):
        """Straight on, but `turn` when facing east in the top right corner."""
        tag, _, direction = grid[1, 3]
        return jnp.where((tag == navix.entities.EntityIds.PLAYER) & (direction == 0), turn, FORWARD)

    return side_by_side(env, lambda key: record(own.reset(key)), step, 6, walk)


@pytest.mark.parametrize(
    ("turn", "kind", "step_type"), [(LEFT, "truncated", 1), (RIGHT, "terminated and truncated", 2)]
)
def test_steps_as_navix_does(env, play, turn, kind, step_type):
    first, steps, own_first, (*own_steps, step_types) = episode = play(mode=turn)
    assert_same(first.observation, own_first[0])
    assert_same([steps.observation, steps.reward, steps.info], own_steps)
    assert step_types.tolist() == [0, 0, 0, 0, step_type]
    assert ending(episode) == (kind, env.spec.max_steps) == (kind, 5)


def test_it_never_resets_itself(env, key):
    (state, _, _), _ = jw.rollout(env, None, key, *env.reset(key), 8, keep=())
    assert env.unwrap(state).t == 8


def test_a_grid_flattens_as_in_navix(env):
    assert jw.pipe(env, jw.flatten_observation()).spec.observation.shape == (5 * 5 * 3,)


def test_batched_rollout_of_images():
    env = jw.make(f"navix/{NAME}", max_steps=5, observation_fn=navix.observations.rgb)
    trajectory = batched_rollout(env, 11)
    assert np.flatnonzero(trajectory.truncated.all(axis=1)).tolist() == [4, 9]


@pytest.mark.parametrize("name", ["symbolic", "categorical"])
def test_the_bounds_hold_the_player_and_the_walls(name, key):
    env = jw.make(f"navix/{NAME}", observation_fn=getattr(navix.observations, name))
    jw.spaces.validate(env.spec.observation, env.reset(key)[1].observation)


def test_an_overridden_step_is_refused():
    class Doubled(navix.environments.Room):
        def step(self, timestep, action):
            timestep = super().step(timestep, action)
            return timestep.replace(reward=2 * timestep.reward)

    with pytest.raises(TypeError, match=r"Doubled overrides step.*override _step"):
        jw.from_navix(Doubled.create(5, 5))


def test_checkpoints(env, tmp_path):
    assert_checkpoints(env, tmp_path)


def test_unknown_name():
    assert_suggests("navix/Navix-Empty-5x5", "Navix-Empty-5x5-v0")


def test_missing_suite(monkeypatch):
    assert_says_how_to_install(monkeypatch, "navix/Navix-Empty-5x5-v0", "navix")
