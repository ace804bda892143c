import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.support import Drift, Script, assert_same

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


@pytest.mark.parametrize("stage", [jw.frame_skip(4), jw.noop_reset(5)])
@pytest.mark.parametrize("autoreset", [True, False])
def test_episodes_are_counted_when_their_lengths_are_in_frames(key, stage, autoreset):
    stages = jw.time_limit(8), jw.record_episodes(), stage, jw.vectorize(3, autoreset=autoreset)
    env = jw.pipe(Script(), *stages)
    trajectory = jw.rollout(env, None, key, *env.reset(key), 20)[1]
    count = trajectory.done.sum() if autoreset else 3
    assert trajectory.done.sum() > 3
    expected = {"episode_return": 36, "episode_length": 8, "num_episodes": count}
    assert jw.episode_stats(trajectory) == expected


def test_episodes_of_one_step_are_all_counted(key):
    env = jw.pipe(Script(end=4), jw.record_episodes(), jw.frame_skip(4), jw.autoreset())
    assert jw.episode_stats(jw.rollout(env, None, key, *env.reset(key), 5)[1])["num_episodes"] == 5


def test_what_cannot_fit_in_memory_is_refused(key):
    with pytest.raises(ValueError, match="num_steps can be at most 100,000,000"):
        jw.rollout(ENV, None, key, *ENV.reset(key), 10**9)
    env = jw.pipe(Script(lambda t: jnp.zeros(10**6)))
    with pytest.raises(ValueError, match="TiB; name fewer fields in keep="):
        jax.eval_shape(lambda: jw.rollout(env, None, key, *env.reset(key), 10**8))


def test_a_policy_acts_on_a_batch_with_a_mesh(key):
    def run(env, w):
        policy = jw.policy(lambda key, x: jax.nn.relu(w * x) - 0.5)
        return jw.rollout(env, policy, key, *env.reset(key), 3)[1].reward.sum()

    mesh = jax.make_mesh((1,), ("envs",))
    plain, sharded = (jw.pipe(Drift(), jw.vectorize(4, mesh=each)) for each in (None, mesh))
    assert_same(run(sharded, 0.5), run(plain, 0.5), 1e-6)
    assert_same(*(jax.grad(run, 1)(env, 0.5) for env in (sharded, plain)), 1e-6)


def test_blocks_of_steps_give_the_same_run(key):
    env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(4), jw.normalize_observation())
    one, four = (jw.rollout(env, None, key, *env.reset(key), 34, unroll=n)[1] for n in (1, 4))
    assert one.done.any() and (one.done == four.done).all()
    np.testing.assert_allclose(one.observation, four.observation, atol=1e-4)
    with pytest.raises(ValueError, match="rollout: unroll"):
        jw.rollout(env, None, key, *env.reset(key), 34, unroll=0)
