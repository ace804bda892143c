import copy
import pickle
import subprocess
import sys

import chex
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rejax
from gymnax.environments import environment, spaces
from gymnax.wrappers.gym import GymnaxToVectorGymWrapper
from gymnax.wrappers.purerl import LogWrapper

import jaxwrap as jw
from jaxwrap.envs.arm import ArmParams
from jaxwrap.envs.limits import NEVER


@jw.register
def short_episodes():
    return jw.time_limit(30)


def play(env, key, params, num_steps=40):
    """Everything but the state, from eight envs under the trainer's own vmap."""

    def episode(key):
        def advance(state, key):
            action = env.action_space(params).sample(key)
            observation, state, *rest = env.step(key, state, action, params)
            return state, (observation, *rest)

        _, state = env.reset(key, params)
        return jax.lax.scan(advance, state, jax.random.split(key, num_steps))[1]

    return jax.jit(jax.vmap(episode))(jax.random.split(key, 8))


def test_it_steps_as_gymnax_does_under_a_gymnax_wrapper(key):
    original, params = gymnax.make("CartPole-v1")
    params = params.replace(max_steps_in_episode=15, force_mag=20.0)
    ours = play(LogWrapper(jw.to_gymnax(jw.make("CartPole-v1"))), key, params)
    theirs = play(LogWrapper(original), key, params)
    _, _, terminated, truncated, _ = ours
    assert (terminated & ~truncated).any() and (truncated & ~terminated).any()
    chex.assert_trees_all_close(ours, theirs, atol=1e-4)


def test_legacy_merges_the_flags_and_keeps_them_in_info(key):
    env = jw.to_gymnax(jw.pipe(jw.make("CartPole-v1"), jw.time_limit(15)), legacy=True)
    observation, _, done, info = play(env, key, env.default_params)
    assert (info["terminated"] & ~info["truncated"]).any() and info["truncated"].any()
    np.testing.assert_array_equal(done, info["terminated"] | info["truncated"])
    np.testing.assert_array_equal(done, (observation != info["final_observation"]).any(-1))


def test_only_finished_envs_reset_under_the_trainers_vmap(key):
    class Costly(jw.Env):
        spec = jw.Spec(jw.Box(), jw.Discrete(2))

        def reset(self, key, params=None):
            x = jax.random.normal(key, (1001,), jnp.float32).sum()
            return x, jw.TimeStep(x)

        def step(self, key, state, action, params=None):
            return state, jw.TimeStep(state, terminated=action == 1)

    env, keys = jw.to_gymnax(Costly()), jax.random.split(key, 256)
    _, state = jax.eval_shape(reset := jax.vmap(env.reset), keys)
    step = jax.jit(jax.vmap(env.step)).lower(keys, state, jnp.zeros(256, jnp.int32)).as_text()
    assert "256x1001x" in jax.jit(reset).lower(keys).as_text()
    assert "x1001x" in step and "256x1001x" not in step


def test_it_is_a_value():
    def build(*stages, legacy=True):
        return jw.to_gymnax(jw.pipe(jw.make("Pendulum-v1"), *stages), legacy)

    env = build()
    assert isinstance(env, environment.Environment)
    assert {env, build(), build(jw.autoreset()), copy.deepcopy(env)} == {env}
    assert env != build(legacy=False) and env != build(jw.time_limit(5))
    both = env, env.default_params
    assert pickle.loads(pickle.dumps(both)) == both == copy.deepcopy(both)


def test_a_batch_is_refused():
    with pytest.raises(ValueError, match="leave out vectorize"):
        jw.to_gymnax(jw.pipe(jw.make("CartPole-v1"), jw.vectorize(2)))


def test_spaces_are_gymnax_classes(key):
    env = jw.to_gymnax(jw.make("PlanarArm", camera=None))
    action, observation = env.action_space(None), env.observation_space(None)
    assert type(action) is spaces.Dict and list(action.spaces) == ["brake", "torque"]
    assert type(action.spaces["brake"]) is spaces.Discrete and action.spaces["brake"].n == 2
    torque = action.spaces["torque"]
    assert (type(torque), torque.low, torque.high, torque.shape) == (spaces.Box, -1, 1, (2,))
    assert env.num_actions == 4
    assert observation.contains(env.step(key, env.reset(key)[1], action.sample(key))[0])


@pytest.mark.parametrize(
    ("stages", "limit"),
    [
        (lambda: [], 100),
        (lambda: [jw.time_limit(30)], 30),
        (lambda: [jw.time_limit(300)], 100),
        (lambda: [short_episodes()], 30),
        (lambda: [jw.frame_skip(3)], 34),
        (lambda: [jw.time_limit(10), jw.frame_skip(4)], 3),
        (lambda: [jw.frame_skip(4), jw.time_limit(10)], 10),
        (lambda: [jw.non_episodic(), jw.time_limit(120)], 120),
    ],
)
def test_the_episode_length_is_the_one_the_agent_sees(key, stages, limit):
    env = jw.to_gymnax(jw.pipe(jw.make("PlanarArm", camera=None), *stages()))
    assert env.default_params.max_steps_in_episode == limit
    _, steps = jw.rollout(env.env, None, key, *env.env.reset(key), 120, keep="done")
    assert steps.done.argmax() + 1 == limit


def test_an_endless_env_has_no_limit():
    env = jw.to_gymnax(jw.pipe(jw.make("CartPole-v1"), jw.non_episodic()))
    assert env.default_params.max_steps_in_episode == NEVER


def test_changed_and_traced_params_reach_the_inner_env(key):
    env = jw.to_gymnax(jw.pipe(jw.make("CartPole-v1"), jw.time_limit(50)))

    def push(force, steps):
        params = env.default_params.replace(force_mag=force, max_steps_in_episode=steps)
        *_, truncated, info = env.step(key, env.reset(key, params)[1], 1, params)
        return info["final_observation"][1], truncated, params.max_steps_in_episode

    speed, truncated, limit = jax.vmap(push)(jnp.array([50.0, -50.0]), jnp.array([1, 80]))
    assert speed[0] > 0.5 > -0.5 > speed[1]
    assert (truncated.tolist(), limit.tolist()) == ([True, False], [1, 50])
    assert env.default_params.force_mag == 10
    with pytest.raises(ValueError, match="did you mean force_mag"):
        env.default_params.replace(force=1.0)


def test_a_new_length_is_in_the_agents_steps(key):
    arm = jw.make("PlanarArm", {"max_steps_in_episode": 10}, camera=None)
    env = jw.to_gymnax(jw.pipe(arm, jw.frame_skip(4)))
    params = env.default_params
    assert params.replace(max_steps_in_episode=params.max_steps_in_episode) == params
    longer = params.replace(max_steps_in_episode=5)
    assert longer.max_steps_in_episode == 5
    assert (play(env, key, longer, 6)[3].argmax(axis=1) == 4).all()
    traced = jax.vmap(lambda n: params.replace(max_steps_in_episode=n).inner)(jnp.array([3, 5]))
    assert traced.max_steps_in_episode.tolist() == [10, 20]


@pytest.mark.parametrize("default_params", [None, ArmParams(max_steps_in_episode=12)])
def test_a_users_env_states_its_length_in_the_spec_or_the_params(default_params):
    class Still(jw.Env):
        spec = jw.Spec(jw.Box(), jw.Box(), max_steps=None if default_params else 12)

        def reset(self, key, params=None):
            return 0.0, jw.TimeStep(0.0)

        def step(self, key, state, action, params=None):
            return self.reset(key)

    env = Still()
    env.default_params = default_params
    params = jw.to_gymnax(jw.pipe(env, jw.frame_skip(4))).default_params
    assert params.max_steps_in_episode == 3 and params.replace(max_steps_in_episode=3) == params


def test_a_length_that_no_param_sets_is_refused():
    params = jw.to_gymnax(jw.pipe(jw.make("CartPole-v1"), jw.non_episodic())).default_params
    with pytest.raises(ValueError, match=r"add jw\.time_limit"):
        params.replace(max_steps_in_episode=5)


def test_gymnaxs_vector_wrapper_takes_it():
    env = jw.to_gymnax(jw.pipe(jw.make("CartPole-v1"), jw.time_limit(1)))
    batch = GymnaxToVectorGymWrapper(env, 3)
    batch.reset(seed=0)
    observations, _, _, truncated, _ = batch.step(batch.action_space.sample())
    assert observations.shape == (3, 4) and truncated.all()


def test_several_discrete_actions_are_sampled_in_full(key):
    env = jw.to_gymnax(jw.pipe(jw.make("Pendulum-v1"), jw.discretize_action(3, multidiscrete=True)))
    actions = jax.vmap(env.action_space().sample)(jax.random.split(key, 50))
    assert actions.shape == (50, 1) and set(actions.ravel().tolist()) == {0, 1, 2}


def test_rejax_learns_cartpole(default_config):
    ppo = rejax.PPO.create(
        env=jw.to_gymnax(jw.make("CartPole-v1"), legacy=True),
        total_timesteps=65_536,
        eval_freq=65_536,
        skip_initial_evaluation=True,
        num_envs=32,
        num_epochs=4,
        num_minibatches=8,
        learning_rate=1e-3,
        max_grad_norm=0.5,
        ent_coef=0.0,
        normalize_observations=True,
        normalize_rewards=True,
        agent_kwargs={"activation": "tanh"},
    )
    _, (_, returns) = jax.jit(ppo.train)(jax.random.PRNGKey(0))
    assert returns[-1].mean() > 250  # random actions get 22


def test_rejax_can_squeeze_a_continuous_action(default_config):
    ppo = rejax.PPO.create(env=jw.to_gymnax(jw.make("Pendulum-v1"), legacy=True))
    _, (_, returns) = jax.eval_shape(ppo.train, jax.random.PRNGKey(0))
    assert returns.shape[-1] == 128


def test_importing_jaxwrap_imports_no_client():
    code = "import sys, jaxwrap; sys.exit(bool({'gymnax', 'gymnasium'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
