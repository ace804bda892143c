import jax.numpy as jnp
import pytest

import jaxwrap as jw
from tests.support import KEY, Script


class Game(Script):
    """Loses one of three lives in every second step, and is over a step after the last."""

    def reset(self, key, params=None):
        return jnp.int32(0), jw.TimeStep(0.0, info={"lives": 3})

    def step(self, key, t, action, params=None):
        return t + 1, jw.TimeStep(t + 1.0, 1.0, t + 1 == 7, info={"lives": 3 - (t + 1) // 2})


def run(*stages):
    env = jw.pipe(Game(), *stages, jw.vectorize(2))
    return env, jw.rollout(env, None, KEY, *env.reset(KEY), 14)[1]


def test_a_life_is_an_episode_and_the_game_goes_on():
    _, steps = run(jw.episodic_life(), jw.frame_stack(2))
    assert steps.terminated[:7, 0].tolist() == [0, 1, 0, 1, 0, 0, 1]
    assert steps.info["game_over"][:7, 0].tolist() == [0] * 6 + [1]
    stacks = [[0, 0], [0, 1], [2, 2], [2, 3], [4, 4], [4, 5], [5, 6], [0, 0]]
    assert steps.observation[:8, 0].tolist() == stacks


def test_totals_are_of_games_inside_it_and_of_lives_outside():
    record, lives = jw.record_episodes(), jw.episodic_life()
    env, steps = run(record, lives)
    whole = {"episode_return": 7, "episode_length": 7}
    assert jw.episode_stats(steps) == whole | {"num_episodes": 4}
    assert jw.evaluate(env, None, KEY) == whole | {"num_episodes": 2}
    for stages in (lives, record), (record, lives, record):
        stats = jw.episode_stats(run(*stages)[1])
        assert (stats["episode_return"], stats["num_episodes"]) == (pytest.approx(7 / 3), 12)


@pytest.mark.parametrize("stage", [jw.noop_reset(2), jw.randomize(lambda key, params: 1.0)])
def test_a_stage_that_would_act_mid_game_is_refused(stage):
    with pytest.raises(ValueError, match=r"middle of a game.*\), episodic_life\(\), vectorize"):
        run(jw.episodic_life(), stage)


def test_an_env_without_lives_is_refused():
    with pytest.raises(ValueError, match=r'episodic_life.*info\["lives"\]'):
        jw.pipe(Script(), jw.episodic_life())
