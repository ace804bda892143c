import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from benchmarks import learning
from examples import networks, ppo
from tests.support import Script, play


def test_ppo_learns_cartpole_on_vmapped_seeds(key):
    _, config = learning.TASKS["CartPole-v1"]
    config = config._replace(num_updates=30)
    env, keys = ppo.prepare(jw.make("CartPole-v1"), config), jax.random.split(key, 2)
    trained = jax.vmap(lambda key: ppo.train(env, key, config))(keys)
    scores = jax.vmap(lambda trained: ppo.evaluate(env, key, config, trained))(trained)
    assert trained.curve.shape == (2, 30) and (trained.curve[:, 0] < 50).all()
    assert (scores["episode_return"] > 300).all()


def test_ppo_takes_nested_spaces(key):
    options, config = learning.TASKS["PlanarArm"]
    env = ppo.prepare(jw.make("PlanarArm", **options), config)
    weights = jax.eval_shape(lambda key: ppo.train(env, key, config), key).weights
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
    def collect_once(rollout, agent, key, start, config, *_):
        def policy(carry, key, step):
            return carry, jw.spaces.sample(agent.action, key, (config.num_envs,)), None

        collected.append(rollout(policy, key, *start, 40, carry=None)[1])
        return None, start[0], None, None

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


def test_the_learner_remembers_as_the_actor_did_and_forgets_at_an_end(key):
    env = jw.pipe(jw.make("Pendulum-v1"), jw.time_limit(3), jw.vectorize(2))
    agent, (state, step) = networks.Agent(env.spec.action, 4, recurrent=True), env.reset(key)
    memory = agent.blank(2) + 1
    weights = jax.jit(agent.init)(key, memory, step.observation, step.done)
    _, steps = jw.rollout(env, ppo.policy(agent, weights), key, state, step, 5, carry=memory)
    _, value, first, _ = steps.extras
    replay = jax.jit(lambda memory: agent.apply(weights, memory, steps.observation, first, True)[2])
    np.testing.assert_allclose(replay(memory), value, atol=1e-5)
    assert (replay(-memory) == replay(memory)).all(1).tolist() == [False] * 3 + [True] * 2


def test_illegal_actions_have_no_chance_and_the_dead_do_not_move_the_actor(key):
    observation = {
        "agents": jax.random.normal(key, (1, 2, 3, 4)),  # time, envs, agents, features
        "id": jnp.tile(jnp.eye(3, dtype=bool), (1, 2, 1, 1)),
        "alive": jnp.tile(jnp.array([True, True, False]), (1, 2, 1)),
        "action_mask": jnp.tile(jnp.array([True, True, False]), (1, 2, 3, 1)),
    }
    agent, first = networks.Agent(jw.Discrete(3, (3,)), 4), jnp.zeros((1, 2), bool)
    weights = jax.jit(agent.init)(key, None, observation, first)
    chances = jax.nn.softmax(jax.jit(agent.apply)(weights, None, observation, first)[1].logits)
    assert ((chances > 0) == observation["action_mask"]).all()

    @jax.jit
    def gradient(advantage):
        zeros = jnp.zeros_like(advantage)
        batch = observation, first, zeros.astype(int), zeros + np.log(0.5), advantage, zeros
        return jw.tree.ravel(jax.grad(ppo.loss)(weights, agent.apply, None, batch, ppo.Config()))

    advantage = jnp.arange(6.0).reshape(1, 2, 3)
    assert (gradient(advantage.at[..., 2].add(9)) == gradient(advantage)).all()
    assert (gradient(advantage.at[..., 1].add(9)) != gradient(advantage)).any()


def test_a_hook_tunes_the_env_between_updates(key):
    config = ppo.Config(num_envs=2, num_steps=6, num_updates=3, num_minibatches=1, width=4)
    script = Script(reward=lambda t: jnp.float32(1))
    env = ppo.prepare(jw.pipe(script, jw.time_limit(jw.tunable("limit", 6))), config)

    def lengthen(limit, state, steps):
        return limit + 1, jw.tune(state, limit=limit + 1)

    trained = ppo.train(env, key, config, tuned={"limit": 1}, hook=lengthen, notes=1)
    assert trained.curve.tolist() == [1, 2, 3] and trained.notes == 4
