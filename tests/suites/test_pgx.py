import jax
import jax.numpy as jnp
import pgx
import pytest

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


def legal(key, observation, mode=None):
    return jax.random.categorical(key, jnp.log(observation["action_mask"]))


def play(name, num_steps):
    own = pgx.make(name)

    def record(state):
        seen = {"observation": state.observation, "action_mask": state.legal_action_mask}
        if own.num_players > 1:
            seen["current_player"] = state.current_player
        return state, (seen, state.rewards.squeeze(), state.terminated)

    def step(key, state, action):
        return record(own.step(state, action, key))

    env = jw.make(f"pgx/{name}")
    return side_by_side(env, lambda key: record(own.init(key)), step, num_steps, legal)()


@pytest.mark.parametrize("name", ["tic_tac_toe", "2048", "minatar-breakout"])
def test_steps_as_pgx_does(name):
    first, steps, own_first, own_steps = episode = play(name, 400)
    assert_same(first.observation, own_first[0])
    assert_same((steps.observation, steps.reward, steps.terminated), own_steps)
    assert ending(episode)[0] == "terminated"


def test_freeways_timer_truncates():
    episode = play("minatar-freeway", 2502)
    assert episode.own_steps[2][-1]
    assert ending(episode) == ("truncated", 2501)
    spec = jw.make("pgx/minatar-freeway").spec
    assert (spec.max_steps, spec.agents) == (2501, ())


def test_batched_rollout_has_the_new_games_mask():
    trajectory = batched_rollout(jw.make("pgx/tic_tac_toe"), 20)
    assert_legal(trajectory)
    assert trajectory.observation["action_mask"][1:][trajectory.done[:-1]].all()
    assert (trajectory.reward.sum(axis=-1) == 0).all() and trajectory.reward.any()
    for player in range(2):
        assert_same(trajectory.info["agent_done"][..., player], trajectory.done)


def test_options_are_refused():
    with pytest.raises(TypeError, match="from_pgx"):
        jw.make("pgx/go_9x9", size=5)


def test_players_have_names():
    assert jw.make("pgx/tic_tac_toe").spec.agents == ("player_0", "player_1")


def test_checkpoints(tmp_path):
    assert_checkpoints(jw.make("pgx/tic_tac_toe"), tmp_path)


def test_unknown_name():
    assert_suggests("pgx/tictactoe", "tic_tac_toe")


def test_missing_suite(monkeypatch):
    assert_says_how_to_install(monkeypatch, "pgx/tic_tac_toe", "pgx")
