import equinox
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.support import KEY, Drift, Script, assert_same


class Lasting(Script):
    """Lasts `params` steps, and reports the time."""

    default_params = 3

    def step(self, key, t, action, params=None):
        info = {"time": t + 1, "flags": {"odd": t % 2 == 0}}
        return t + 1, jw.TimeStep(0.0, action * 1.0, t + 1 >= params, info=info)


def constant(action):
    return jw.policy(lambda key, observation: jnp.full(observation.shape, action))


def test_each_env_counts_once_however_short_its_episodes():
    totals = jw.record_episodes({"time": "last", "flags": "sum"})
    env, params = jw.pipe(Lasting(), totals, jw.vectorize(2)), jw.per_env([1, 5])
    expected = {"episode_return": 6, "episode_length": 3, "num_episodes": 2}
    expected["episode_info"] = {"time": 3, "flags": {"odd": 2}}
    assert jw.evaluate(env, constant(2), KEY, params=params) == expected
    _, steps = jw.rollout(env, constant(2), KEY, *env.reset(KEY, params), 5, params=params)
    assert jw.episode_stats(steps, first_only=True) == expected
    assert np.isnan(jw.evaluate(env, None, KEY, params=params, max_steps=4)["episode_return"])


def test_it_stops_when_the_last_env_has_finished():
    steps = []

    def policy(carry, key, step):
        jax.debug.callback(lambda: steps.append(1))
        return carry, jnp.zeros(2, "int32"), None

    jax.block_until_ready(jw.evaluate(jw.pipe(Lasting(), jw.vectorize(2)), policy, KEY))
    jax.effects_barrier()
    assert len(steps) == 3


def test_statistics_are_frozen_and_the_rewards_are_the_envs():
    env = jw.pipe(Script(end=3), jw.vectorize(2), jw.normalize_observation(), jw.normalize_reward())
    saved = jw.statistics(jw.rollout(env, None, KEY, *env.reset(KEY), 6)[0][0])
    seen = []

    def policy(carry, key, step):
        jax.debug.callback(lambda x: seen.append(float(x[0])), step.observation)
        return carry, jnp.zeros(2, "int32"), None

    assert jw.evaluate(env, policy, KEY, statistics=saved)["episode_return"] == 6
    jax.effects_barrier()
    moments = saved["normalize_observation"]["observation"]
    np.testing.assert_allclose(seen, (np.arange(3) - moments.mean) / moments.variance**0.5, 1e-5)
    with pytest.raises(ValueError, match=r"evaluate: .*statistics=jw\.statistics"):
        jw.evaluate(env, None, KEY)


def test_under_jit_over_seeds_and_tuned_values():
    env = jw.pipe(Drift(hazard=0), jw.time_limit(jw.tunable("steps", 2)), jw.vectorize(4))

    def score(key, steps):
        return jw.evaluate(env, None, key, tuned={"steps": steps})

    keys, steps = jax.random.split(jax.random.PRNGKey(0), 2), jnp.array([3, 7])
    together = jax.jit(jax.vmap(score))(keys, steps)
    assert together["episode_length"].tolist() == [3, 7]
    assert_same(jax.tree.map(lambda x: x[1], together), score(keys[1], 7), 1e-5)


def test_a_bare_env_is_one_episode():
    assert jw.evaluate(Lasting(), constant(1), KEY)["episode_return"] == 3


def test_states_are_kept_only_on_request():
    env = jw.pipe(Script(end=3), jw.frame_stack(2), jw.vectorize(2))
    start = env.reset(KEY)
    assert jw.rollout(env, None, KEY, *start, 4)[1].state is None
    assert jw.rollout(env, None, KEY, *start, 4, keep="state")[1].state[:, 0].tolist() == [
        0,
        1,
        2,
        0,
    ]


def test_info_totals_name_what_is_wrong():
    with pytest.raises(ValueError, match='"sum"'):
        jw.record_episodes({"time": "mean"})
    with pytest.raises(ValueError, match=r"nearest are \['time'"):
        jw.pipe(Lasting(), jw.record_episodes({"tim": "sum"}))


def test_stages_may_follow_the_batch_of_an_env_without_totals():
    env = jw.pipe(Lasting(), jw.vectorize(2), jw.map_observation(jnp.tanh), jw.clip_reward(0))
    assert jw.evaluate(env, constant(2), KEY)["episode_return"] == 6


def test_a_sum_of_large_integers_does_not_wrap():
    def large(spec, key, memory, step):
        return memory, step.replace(info={"bytes": jnp.int32(10**9)})

    env = jw.pipe(Lasting(), jw.Transform(obs_fn=large), jw.record_episodes({"bytes": "sum"}))
    assert jw.evaluate(env, None, KEY)["episode_info"] == {"bytes": 3e9}


def test_an_equinox_module_travels_in_the_carry():
    def policy(network, key, step):
        return network, (network(step.observation) > -99).astype(int), None

    env, network = jw.pipe(Lasting()), equinox.nn.MLP("scalar", "scalar", 2, 1, key=KEY)
    assert jw.evaluate(env, policy, KEY, carry=network)["episode_return"] == 3
    (_, _, after), _ = jw.rollout(env, policy, KEY, *env.reset(KEY), 2, carry=network)
    assert equinox.tree_equal(after, network)
