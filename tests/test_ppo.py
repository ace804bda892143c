import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from benchmarks import learning
from examples import ppo
from tests.support import Script, play


def test_ppo_learns_cartpole_on_vmapped_seeds(key):
    _, config = learning.TASKS["CartPole-v1"]
    config = config._replace(num_updates=30)
    env, keys = ppo.prepare(jw.make("CartPole-v1"), config), jax.random.split(key, 2)
    weights, statistics, curves = jax.vmap(lambda key: ppo.train(env, key, config))(keys)
    returns = jax.vmap(lambda *args: ppo.evaluate(env, key, *args))(weights, statistics)
    assert curves.shape == (2, 30) and (curves[:, 0] < 50).all()
    assert (returns > 300).all()


def test_ppo_takes_nested_spaces(key):
    options, config = learning.TASKS["PlanarArm"]
    env = ppo.prepare(jw.make("PlanarArm", **options), config)
    weights, _, _ = jax.eval_shape(lambda key: ppo.train(env, key, config), key)
    assert weights["params"]["log_std"].shape == (4,)  # two brake scores and two torques


def test_only_truncation_bootstraps_and_no_advantage_crosses_an_end():
    # The first of two steps goes on in env 0, is truncated in env 1 and terminates in env 2.
    terminated = jnp.array([[0, 0, 1], [0, 0, 0]], bool)
    done = jnp.array([[0, 1, 1], [0, 0, 0]], bool)
    ones = jnp.ones((2, 3))
    steps = jw.Trajectory(reward=ones, terminated=terminated, done=done)
    found = ppo.advantages(steps, 2 * ones, 10 * ones, ppo.Config(gamma=0.5, gae_lambda=0.5))
    assert found.tolist() == [[5, 4, -1], [4, 4, 4]]


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_the_gymnax_baseline_collects_the_same_data(key, name, monkeypatch, default_config):
    def collect_once(rollout, agent, key, state, step, config):
        def policy(carry, key, step):
            return carry, jw.spaces.sample(agent.action, key, (config.num_envs,)), None

        collected.append(rollout(policy, key, state, step, 40, carry=None)[1])
        return None, state, None

    collected, config = [], ppo.Config(num_envs=4)
    monkeypatch.setattr(ppo, "learn", collect_once)
    ppo.train.__wrapped__(ppo.prepare(jw.make(name), config), key, config)
    learning.train_on_gymnax(name, key, config)
    ours, theirs = collected
    for field in ("observation", "next_observation", "reward", "terminated", "done"):
        np.testing.assert_allclose(getattr(ours, field), getattr(theirs, field), atol=1e-2)


def test_several_discrete_choices_become_one():
    space = {"a": jw.Discrete(3, start=1), "b": jw.Discrete(2)}
    env = ppo.prepare(Script(action=space), ppo.Config(num_envs=6))
    played = play(env, [np.arange(6)])[1].info["action"]
    assert (played["a"].tolist(), played["b"].tolist()) == ([1, 1, 2, 2, 3, 3], [0, 1] * 3)
