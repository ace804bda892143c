import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.support import Script, assert_same

ENV = jw.pipe(Script(end=3), jw.record_episodes(), jw.vectorize(2))


def test_transitions_never_cross_an_episode_end(key):
    def policy(count, key, step):
        return count + 1, step.observation.astype(int), {"count": count}

    (_, step, count), trajectory = jw.rollout(ENV, policy, key, *ENV.reset(key), 5, carry=10)
    assert (
        trajectory.observation[:, 0].tolist() == trajectory.action[:, 0].tolist() == [0, 1, 2, 0, 1]
    )
    assert trajectory.next_observation[:, 0].tolist() == [1, 2, 3, 1, 2]
    assert trajectory.done[:, 0].tolist() == [False, False, True, False, False]
    assert trajectory.extras["count"].tolist() == [10, 11, 12, 13, 14]
    assert count == 15 and step.observation[0] == 2


def test_keep_stores_only_what_it_names(key):
    _, trajectory = jw.rollout(ENV, None, key, *ENV.reset(key), 5, keep="reward")
    assert_same(jax.tree.leaves(trajectory), [trajectory.reward])


def test_episode_stats_count_only_finished_episodes(key):
    stats = jw.episode_stats(jw.rollout(ENV, None, key, *ENV.reset(key), 8)[1])
    assert stats == {"episode_return": 6, "episode_length": 3, "num_episodes": 4}
    assert np.isnan(
        jw.episode_stats(jw.rollout(ENV, None, key, *ENV.reset(key), 2)[1])["episode_return"]
    )


def test_episode_stats_keep_agents_apart(key):
    env = jw.pipe(
        Script(reward=lambda t: jnp.arange(2), end=2), jw.record_episodes(), jw.vectorize(2)
    )
    stats = jw.episode_stats(jw.rollout(env, None, key, *env.reset(key), 5)[1])
    assert stats["episode_return"].tolist() == [0, 2]


def test_a_progress_bar_shows_only_on_request(key, capfd):
    def run(key, progress):
        return jw.rollout(ENV, None, key, *ENV.reset(key), 40, progress=progress)[1]

    assert "callback" not in str(jax.make_jaxpr(lambda key: run(key, False))(key))
    assert_same(jax.jit(lambda key: run(key, True))(key), run(key, False))
    jax.effects_barrier()
    assert "40/40" in capfd.readouterr().err


def test_first_only_counts_one_episode_for_each_env(key):
    trajectory = jw.rollout(ENV, None, key, *ENV.reset(key), 8)[1]
    assert jw.episode_stats(trajectory, first_only=True)["num_episodes"] == 2


def test_an_env_that_is_not_reset_has_one_episode(key):
    env = jw.pipe(Script(), jw.time_limit(3), jw.record_episodes())
    stats = jw.episode_stats(jw.rollout(env, None, key, *env.reset(key), 8)[1])
    assert stats == {"episode_return": 6, "episode_length": 3, "num_episodes": 1}


def test_an_evaluation_needs_every_env_to_finish_and_time_first():
    ones = np.ones((2, 3), "int32")
    info = {"episode_return": ones, "episode_length": ones}
    trajectory = jw.Trajectory(done=np.eye(2, 3, dtype=bool), info=info)
    assert jw.episode_stats(trajectory)["episode_return"] == 1
    assert np.isnan(jw.episode_stats(trajectory, first_only=True)["episode_return"])
    with pytest.raises(ValueError, match="for seeds"):
        jw.episode_stats(jax.tree.map(lambda x: x[None], trajectory))
