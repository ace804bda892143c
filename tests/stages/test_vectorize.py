import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from jaxwrap._compiler import lanes
from tests.support import Drift, Script, assert_same, column, play

OFFLINE = [name for name in gymnax.registered_envs if not name.startswith("MNIST")]


@pytest.fixture
def gathering(monkeypatch):
    """Gather even the smallest resets."""
    monkeypatch.setattr(lanes, "CPU", lanes.Tuning(0, 1e12))


@pytest.mark.parametrize("name", OFFLINE)
def test_draw_for_draw_what_gymnax_gives(name, key, gathering, default_config):
    n, (theirs, params) = 20, gymnax.make(name)
    env = jw.pipe(jw.make(name), jw.vectorize(n))
    their_reset = jax.jit(jax.vmap(lambda key: theirs.reset(key, params)))
    their_step = jax.jit(jax.vmap(lambda *args: theirs.step(*args, params)))
    state, step = env.reset(key)
    assert_same((step.observation, env.unwrap(state)), their_reset(jax.random.split(key, n)), 1e-5)
    finished = []
    for index, timing_out in enumerate([0, 7, n, 0]):
        key, inner = jax.random.fold_in(key, index), env.unwrap(state)
        time = np.where(np.arange(n) < timing_out, params.max_steps_in_episode - 1, 0)
        inner = inner.replace(time=time.astype(inner.time.dtype))
        state, action = state.replace(layers=inner), env.sample_action(key)
        state, step = env.step(key, state, action)
        *expected, info = their_step(jax.random.split(key, n), inner, action)
        got = [step.observation, env.unwrap(state), step.reward, step.terminated, step.truncated]
        assert_same(got, expected, 1e-5)
        assert_same(step.final_observation, info["final_observation"], 1e-5)
        assert_same(step.info, {name: info[name] for name in step.info}, 1e-5)
        finished.append(int(step.truncated.sum()))
    assert finished[:3] == [0, 7, n]


def test_a_pipeline_may_be_built_inside_jit(key):
    def start(key):
        return jw.pipe(jw.make("Pendulum-v1"), jw.rescale_action(), jw.vectorize(2)).reset(key)

    assert_same(jax.jit(start)(key), start(key), 1e-6)


@pytest.mark.parametrize("partitionable", [True, False])
def test_vectorize_means_vmap_of_autoreset(key, partitionable, gathering):
    with jax.threefry_partitionable(partitionable):
        single = jw.pipe(Drift(), jw.add_noise(0.1), jw.autoreset())
        batch = jw.pipe(Drift(), jw.vectorize(40), jw.add_noise(0.1))
        keys, action = jax.random.split(key, 40), batch.sample_action(key)
        expected = jax.vmap(single.step)(keys, jax.vmap(single.reset)(keys)[0], action)[1]
        assert_same(batch.step(key, batch.reset(key)[0], action)[1], expected, 1e-6)


def test_every_start_is_fresh_and_a_seed_repeats_them():
    env = jw.pipe(Drift(hazard=1), jw.vectorize(2))
    starts = column(play(env, 50)[1:], "observation")
    assert len(np.unique(starts)) == 100 and starts == column(play(env, 50)[1:], "observation")


class CountedResets(Drift):
    def __init__(self):
        super().__init__(hazard=0.1)
        self.resets = []

    def reset(self, key, params=None):
        x, _ = super().reset(key, params)
        note = lambda x: (self.resets.append(x.size), x)[1]  # noqa: E731
        x = jax.pure_callback(
            note, jax.ShapeDtypeStruct((), x.dtype), x, vmap_method="broadcast_all"
        )
        return x, jw.TimeStep(x)


def test_only_finished_envs_are_reset_under_nested_vmaps_with_batched_params(key):
    source = CountedResets()
    env = jw.pipe(source, jw.autoreset())
    keys, params = (
        jax.random.split(key, (3, 50)),
        {"scale": jnp.arange(3.0), "hazard": jnp.full(3, 0.1)},
    )
    state, _ = jax.block_until_ready(jax.vmap(jax.vmap(env.reset, (0, None)))(keys, params))
    source.resets.clear()
    _, step = jax.vmap(jax.vmap(env.step, (0, 0, 0, None)))(keys, state, jnp.ones((3, 50)), params)
    jax.block_until_ready(step)
    assert 0 < sum(source.resets) == step.done.sum() < 40
    assert (step.observation[0] == ~step.done[0]).all()  # a scale of 0 starts at 0


def test_gradients_through_a_rollout_equal_those_of_where(key, gathering):
    source, n, length = Drift(), 24, 6
    env = jw.pipe(source, jw.vectorize(n))

    def ours(gain, scale):
        params, act = {"scale": scale, "hazard": 0.3}, jw.policy(lambda key, x: gain * x)
        _, trajectory = jw.rollout(env, act, key, *env.reset(key, params), length, params=params)
        return trajectory.reward.sum()

    def plain(gain, scale):
        params = {"scale": scale, "hazard": 0.3}

        def one(key, x):
            step_key, reset_key = jax.random.split(key)
            x, step = source.step(step_key, x, gain * x, params)
            return jnp.where(step.done, source.reset(reset_key, params)[0], x), step.reward

        x = jax.vmap(lambda key: source.reset(key, params)[0])(jax.random.split(key, n))
        keys = jax.random.split(key, (length, 2))[:, 1]
        _, rewards = jax.lax.scan(lambda x, k: jax.vmap(one)(jax.random.split(k, n), x), x, keys)
        return rewards.sum()

    point = jnp.float32(-0.5), jnp.float32(2)
    assert_same(
        jax.value_and_grad(ours, (0, 1))(*point), jax.value_and_grad(plain, (0, 1))(*point), 1e-5
    )


def test_without_autoreset_a_finished_env_is_left_alone():
    steps = play(jw.pipe(Script(end=1), jw.vectorize(2, autoreset=False)), 2)
    assert column(steps, "observation") == [[0, 0], [1, 1], [2, 2]]
