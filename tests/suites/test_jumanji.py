import functools

import jax
import jax.numpy as jnp
import jumanji
import numpy as np
import pytest
from jumanji import wrappers

import jaxwrap as jw
from tests.suites.support import (
    assert_checkpoints,
    assert_legal,
    assert_same,
    assert_says_how_to_install,
    assert_suggests,
    batched_rollout,
    default_config,  # noqa: F401
    ending,
    side_by_side,
)

OPTIONS = {
    "Snake-v1": {"time_limit": 6},
    "Game2048-v1": {"board_size": 2},
    "LevelBasedForaging-v0": {"time_limit": 6},
    "BinPack-v2": {},
}


def legal_until(key, observation, mistake):
    """Legal moves, but an illegal one when the step count is `mistake`."""
    mask = observation.action_mask
    if hasattr(observation, "ems"):  # BinPack's mask covers pairs
        index = jax.random.categorical(key, jnp.log(mask.ravel()))
        return jnp.stack(jnp.unravel_index(index, mask.shape))
    wrong = getattr(observation, "step_count", 0) == mistake
    return jax.random.categorical(key, jnp.log(mask ^ wrong))


@functools.cache
def player(name):
    own = jumanji.make(name, **OPTIONS[name])
    env = jw.make(f"jumanji/{name}", **OPTIONS[name])
    return side_by_side(env, own.reset, lambda key, *args: own.step(*args), 40, legal_until)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("Snake-v1", "truncated"),
        ("Game2048-v1", "terminated"),
        ("LevelBasedForaging-v0", "truncated"),
        ("BinPack-v2", "terminated"),
    ],
)
def test_steps_as_jumanji_does(name, kind):
    first, steps, own_first, own = episode = player(name)(mode=-1)
    assert type(first.observation) is type(own_first.observation)
    assert_same(first.observation, own_first.observation)
    assert_same((steps.observation, steps.reward), (own.observation, own.reward))
    assert_same({name: steps.info[name] for name in own.extras}, own.extras)
    assert_same(steps.done, own.last())
    assert ending(episode)[0] == kind


def test_snakes_time_limit_is_no_termination():
    episode = player("Snake-v1")(mode=-1)
    assert episode.own_steps.discount[-1] == 0
    assert ending(episode) == ("truncated", 6)


def test_a_crash_terminates_even_on_the_last_step():
    endings = {ending(player("Snake-v1")(seed, mode=5)) for seed in range(30)}
    assert ("terminated", 6) in endings


def test_agents_that_run_out_of_time_are_done_but_not_terminated():
    info = player("LevelBasedForaging-v0")(mode=-1).steps.info
    assert info["agent_done"].tolist() == [[False, False]] * 5 + [[True, True]]
    assert not info["agent_terminated"].any()


def test_spaces():
    snake = jw.make("jumanji/Snake-v1").spec
    assert snake.action == jw.Discrete(4)
    assert (snake.observation.grid.low.min(), snake.observation.grid.high.max()) == (0, 1)
    assert isinstance(snake.observation.step_count, jw.Box)
    assert jw.make("jumanji/LevelBasedForaging-v0").spec.action == jw.Discrete([6, 6])


def test_batched_rollout_through_a_wrapper():
    own = jumanji.make("Snake-v1", num_rows=4, num_cols=4, time_limit=3)
    env = jw.from_jumanji(wrappers.Wrapper(own))

    def careless(key, observation):
        return jax.random.randint(key, (4,), 0, 4)

    trajectory = batched_rollout(env, 30, jw.policy(careless))
    legal = np.take_along_axis(trajectory.observation.action_mask, trajectory.action[..., None], -1)
    assert_same(trajectory.terminated, ~legal[..., 0])
    assert_same(trajectory.truncated, legal[..., 0] & (trajectory.observation.step_count == 2))
    assert trajectory.terminated.any() and trajectory.truncated.any()
    assert own.time_limit == 3


def test_auto_reset_is_refused():
    with pytest.raises(TypeError, match="AutoResetWrapper"):
        jw.from_jumanji(wrappers.AutoResetWrapper(jumanji.make("Snake-v1")))


@pytest.mark.parametrize(("name", "num_steps"), [("Snake-v1", 7), ("MultiCVRP-v0", 42)])
def test_random_actions_are_legal(name, num_steps):
    assert_legal(batched_rollout(jw.make(f"jumanji/{name}", **OPTIONS.get(name, {})), num_steps))


def test_multi_cvrp_has_an_action_for_the_depot_and_each_customer():
    assert jw.make("jumanji/MultiCVRP-v0").spec.action == jw.Discrete([21, 21], dtype="int16")


def test_the_bounds_hold_from_the_first_observation_to_the_last(key):
    snake = jw.make("jumanji/Snake-v1", time_limit=6).spec
    last = player("Snake-v1")(mode=-1).steps.observation.step_count[-1]
    assert last == snake.observation.step_count.high == snake.max_steps == 6
    tsp = jw.make("jumanji/TSP-v1")
    jw.spaces.validate(tsp.spec.observation, tsp.reset(key)[1].observation)


@pytest.mark.parametrize(
    ("name", "count"), [("Snake-v1", 0), ("LevelBasedForaging-v0", 2), ("Cleaner-v0", 3)]
)
def test_agents_have_names(name, count):
    assert jw.make(f"jumanji/{name}").spec.agents == ("agent_0", "agent_1", "agent_2")[:count]


def test_checkpoints(tmp_path):
    assert_checkpoints(jw.make("jumanji/Snake-v1"), tmp_path)


def test_unknown_name():
    assert_suggests("jumanji/snake-v0", "Snake-v1")


def test_missing_suite(monkeypatch):
    assert_says_how_to_install(monkeypatch, "jumanji/Snake-v1", "jumanji")
