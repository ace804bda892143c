import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import jaxwrap as jw
from tests.compiler.test_lanes import arguments, fast, plain
from tests.support import Team, assert_same


def pipeline(devices, *tail):
    mesh = devices and jax.make_mesh((devices,), ("envs",), devices=jax.devices("cpu")[:devices])
    stages = jw.time_limit(9), jw.frame_stack(2), jw.vectorize(512, mesh=mesh or None)
    return jw.pipe(jw.make("CartPole-v1"), *stages, *tail)


def run(env, key):
    (state, _, _), trajectory = jw.rollout(env, None, key, *env.reset(key), 20)
    return jw.statistics(state), trajectory


@pytest.mark.parametrize("devices", [1, 2, 4])
def test_draws_and_statistics_do_not_depend_on_the_device_count(key, devices):
    tail = jw.normalize_observation(), jw.normalize_reward(), jw.delay_observation(1)
    (ours, trajectory), (theirs, expected) = (run(pipeline(n, *tail), key) for n in (devices, 0))
    assert len(trajectory.observation.sharding.device_set) == devices
    assert_same(trajectory, expected, 1e-3)
    assert_same(ours, theirs, 1e-4)


def collectives(env, key):
    text = (
        jax.jit(env.step).lower(key, env.reset(key)[0], env.sample_action(key)).compile().as_text()
    )
    return set(re.findall(r"(all-\w+|collective-permute|reduce-scatter)(?:-start)?\(", text))


def test_only_the_statistics_communicate(key):
    assert collectives(pipeline(4), key) == set()
    tail = jw.normalize_observation(), jw.frame_stack(2), jw.add_noise(0.1)
    assert collectives(pipeline(4, *tail), key) == {"all-reduce"}


def test_a_batch_must_divide():
    with pytest.raises(ValueError, match=r"10 envs do not divide over 4 devices.*12"):
        jw.vectorize(10, mesh=jax.make_mesh((4,), ("envs",), devices=jax.devices("cpu")))


def test_a_trainer_may_shard_its_own_vmap(key):
    env, keys = jw.pipe(jw.make("CartPole-v1"), jw.autoreset()), jax.random.split(key, 64)
    play = jax.jit(jax.vmap(lambda key: jw.rollout(env, None, key, *env.reset(key), 20)[1]))
    split = NamedSharding(Mesh(jax.devices(), ("envs",)), PartitionSpec("envs"))
    assert_same(play(jax.device_put(keys, split)), play(keys), 1e-4)


@pytest.mark.parametrize("manual", [True, False])
def test_replace_where_on_sharded_arguments(manual):
    args, ours = arguments((256,)), jax.vmap(fast)
    expected = jax.vmap(plain)(*args)
    with jax.set_mesh(jax.make_mesh((4,), ("i",))):
        ours = jax.shard_map(ours, out_specs=PartitionSpec("i")) if manual else ours
        assert_same(jax.jit(ours)(*jax.device_put(args, PartitionSpec("i"))), expected)


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
@pytest.mark.parametrize("sharded", [True, False])
def test_a_pipeline_runs_inside_set_mesh(key, kind, sharded):
    def results(env):
        state, step = env.reset(key)
        stepped = jax.jit(env.step)(key, state, env.sample_action(key))[1]
        lean = jw.policy(lambda key, x: (x[:, 0, 2] > 0).astype(int))
        return stepped, run(env, key), jw.rollout(env, lean, key, state, step, 12)[1]

    tail = jw.normalize_observation(), jw.normalize_reward(), jw.add_noise(0.1)
    expected, early = results(pipeline(0, *tail)), pipeline(4 * sharded, *tail)
    with jax.set_mesh(jax.make_mesh((4,), ("envs",), (kind,))):
        late = pipeline(4 * sharded, jw.map_reward(lambda reward: reward), *tail)
        assert_same([results(early), results(late)], [expected] * 2, 1e-3)


def scored(mesh=None):
    stages = jw.time_limit(4), jw.add_noise(jw.tunable("noise", 0.1)), jw.vectorize(4, mesh=mesh)
    return jw.pipe(jw.make("Pendulum-v1"), *stages, jw.normalize_observation())


def test_what_rebuilds_a_sharded_pipeline_works_inside_set_mesh(key):
    mesh = jax.make_mesh((4,), ("envs",), (AxisType.Explicit,))
    env, saved = scored(mesh), jw.statistics(scored().reset(key)[0])
    expected = jw.evaluate(scored(), None, key, statistics=saved)
    with jax.set_mesh(mesh):
        assert_same(jw.evaluate(env, None, key, statistics=saved), expected, 1e-4)
        assert isinstance(jw.deployed(env, saved), jw.Transform)
        plain = jw.pipe(jw.make("Pendulum-v1"), jw.vectorize(4, mesh=mesh))
        assert "FAIL" not in repr(jw.check(plain, num_steps=2))


def test_seeds_run_under_a_callers_shard_map(key):
    env, keys = scored(), jax.random.split(key, 4)
    policy = jw.policy(lambda key, x: x[:, :1])

    @jax.vmap
    def seed(key):
        (state, _, _), steps = jw.rollout(env, policy, key, *env.reset(key), 6)
        return steps.reward, jw.evaluate(env, policy, key, statistics=jw.statistics(state))

    split = PartitionSpec("seeds")
    ours = jax.shard_map(seed, mesh=Mesh(jax.devices(), "seeds"), in_specs=split, out_specs=split)
    assert_same(jax.jit(ours)(keys), jax.jit(seed)(keys), 1e-3)


def test_what_varies_does_not_depend_on_the_device_count(key):
    def results(mesh):
        draw = jw.randomize(lambda key, params: (params, jax.random.uniform(key)), "info/task")
        stages = draw, jw.trials(2), jw.stack_agents(), jw.episodic_life()
        stages += jw.add_noise(jw.tunable("noise", 0.0)), jw.record_episodes({"lives": "sum"})
        team = Team()
        team.default_params = 0.0
        env = jw.pipe(team, *stages, jw.vectorize(8, mesh=mesh), jw.normalize_observation())
        given = {"params": jw.per_env(np.arange(8.0)), "tuned": {"noise": 0.5}}
        state, step = env.reset(key, **given)
        start = env.reset_where(key, jw.tune(state, noise=1.0), step, np.arange(8) < 3)
        (state, _, _), trajectory = jw.rollout(env, None, key, *start, 9, params=given["params"])
        return trajectory, jw.evaluate(env, None, key, statistics=jw.statistics(state), **given)

    assert_same(results(jax.make_mesh((4,), ("envs",))), results(None), 1e-4)


def test_empty_arrays_in_the_params_and_the_state(key):
    class Hollow(jw.Env):
        spec, default_params = jw.Spec(jw.Box(), jw.Discrete(1)), np.zeros((0, 3), np.float32)

        def reset(self, key, params=None):
            return (jnp.zeros(0), 1.0), jw.TimeStep(params.sum())

        def step(self, key, state, action, params=None):
            return state, jw.TimeStep(state[0].sum() + params.sum() + state[1])

    env = jw.pipe(Hollow(), jw.vectorize(4, mesh=jax.make_mesh((4,), ("envs",))))
    state, _ = env.reset(key, env.default_params)
    assert env.step(key, state, [0] * 4, env.default_params)[1].observation.tolist() == [1] * 4
