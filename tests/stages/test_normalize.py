import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from jaxwrap.stages.moments import Moments, update_together
from tests.support import Script, assert_same, column, play


class Given(jw.Env):
    """A batch that shows its params at a reset, and its action after a step."""

    def __init__(self, values):
        values = jnp.asarray(values)
        space = jw.Box(shape=values.shape[1:], dtype=values.dtype)
        self.spec, self.num_envs, self.default_params = jw.Spec(space, space), len(values), values

    def reset(self, key, params=None):
        return (), jw.TimeStep(params)

    def step(self, key, state, action, params=None):
        no = jnp.zeros(self.num_envs, bool)
        return state, jw.TimeStep(action, no * 1.0, no, no)


def moments(state, part="observation"):
    return jw.statistics(state)[f"normalize_{part}"][part]


def test_statistics_span_the_batch_and_serve_a_single_env(key):
    values = np.float32([[0, 10], [2, 10], [4, 10], [6, 10]])
    state, step = jw.pipe(Given(values), jw.normalize_observation()).reset(key)
    assert (moments(state).mean.tolist(), moments(state).variance.tolist()) == ([3, 10], [5, 0])
    single = jw.freeze(jw.pipe(Given(values[3:]), jw.normalize_observation()))
    _, alone = single.reset(key, statistics=jw.statistics(state))
    assert_same([step.observation[3], alone.observation[0]], [np.array([1.3416, 0])] * 2, 1e-4)


def test_integers_become_floats_inside_the_spec(key):
    env = jw.pipe(Given(np.uint8([0, 200])), jw.normalize_observation())
    assert_same(env.reset(key)[1].observation, np.array([-1.0, 1]), 1e-6)
    assert env.spec.observation == jw.Box(-10, 10)


def test_the_final_observation_is_normalised_but_not_counted(key):
    env = jw.pipe(Script(end=2), jw.vectorize(1), jw.normalize_observation())
    (state, step, _), _ = jw.rollout(env, None, key, *env.reset(key), 2)
    seen = np.array([0, 1, 0])
    assert moments(state).count == 3
    assert step.final_observation[0] == pytest.approx((2 - seen.mean()) / seen.std())


def test_rewards_are_scaled_by_the_spread_of_their_discounted_sums(key):
    env = jw.pipe(
        Script(reward=lambda t: 1.0), jw.time_limit(2), jw.vectorize(1), jw.normalize_reward(0.5)
    )
    (state, step, _), _ = jw.rollout(env, None, key, *env.reset(key), 3)
    sums = np.array([1, 1.5, 1])
    assert moments(state, "reward").mean == pytest.approx(sums.mean())
    assert step.reward[0] == pytest.approx(1 / sums.std(), rel=1e-5)


def test_one_nan_reward_leaves_the_later_ones_alone():
    env = Script(reward=lambda t: jnp.where(t == 2, jnp.nan, t))
    rewards = np.ravel(
        column(play(jw.pipe(env, jw.vectorize(1), jw.normalize_reward(0)), 4), "reward")
    )
    assert np.isnan(rewards[2]) and rewards[4] == pytest.approx(4 / np.std([1, 3, 4]))


def accumulate(start, batches, counts=None):
    return jax.lax.scan(lambda moments, x: (moments.update(x, counts), None), start, batches)[0]


RANDOM = np.random.default_rng(0)
LONG_RUNS = {
    "large mean": lambda shape: (1e4 + RANDOM.normal(size=shape)).astype("float32"),
    "constant": lambda shape: np.full(shape, 10000.1, "float32"),
    "float16": lambda shape: (300 * RANDOM.normal(1, size=shape)).astype("float16"),
    "uint8": lambda shape: RANDOM.integers(0, 256, shape, "uint8"),
}


@pytest.mark.parametrize("counts", [None, True], ids=["as on a CPU", "as on an accelerator"])
@pytest.mark.parametrize("kind", LONG_RUNS)
def test_a_long_run_agrees_with_float64(kind, counts):
    data = LONG_RUNS[kind]((1000, 4096, 2))
    if data.dtype.kind == "f":
        data[0, 0, 0], data[500, 7] = np.nan, np.inf
    result = accumulate(
        Moments.empty(jw.Box(shape=(2,), dtype=data.dtype)).centred(data[0]), data, counts
    )
    exact = np.ma.masked_invalid(data.reshape(-1, 2).astype("float64"))
    assert result.count.tolist() == exact.count(0).tolist()
    np.testing.assert_allclose(result.mean, exact.mean(0), rtol=1e-6)
    np.testing.assert_allclose(result.variance, exact.var(0), rtol=1e-4, atol=1e-12)


def test_a_sensor_that_wakes_after_the_reset_loses_at_most_one_batch_of_variance():
    data = np.float32(1e5 + RANDOM.normal(size=(101, 4096)))
    data[0] = np.nan
    result = accumulate(Moments.empty(jw.Box()).centred(data[0]), data)
    assert float(result.mean) == pytest.approx(1e5, abs=0.02)
    assert float(result.variance) == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize("num_envs", [5, 1030])
def test_leaves_that_share_a_reduction_keep_their_own_statistics(num_envs):
    shapes = [(), (3,), (2, 2), (0,), (1,)]
    batches = [np.float32(RANDOM.normal(i, i + 1, (num_envs, *x))) for i, x in enumerate(shapes)]
    batches[1][0, 0] = np.nan
    parts = jax.jit(update_together)([Moments.empty(jw.Box(shape=x)) for x in shapes], batches)
    for part, batch in zip(parts, batches, strict=True):
        np.testing.assert_array_equal(part.count, np.isfinite(batch).sum(0))
        np.testing.assert_allclose(part.mean, np.nanmean(batch, 0), atol=1e-5)
        np.testing.assert_allclose(part.variance, np.nanvar(batch, 0), rtol=1e-4)


def test_gradients_pass_through_the_sums_of_a_long_batch():
    batch = np.float32(RANDOM.normal(size=(2048, 2)))
    empty = Moments.empty(jw.Box(shape=(2,)))
    ours = jax.jit(jax.grad(lambda x: empty.update(x, True).variance.sum()))(batch)
    np.testing.assert_allclose(ours, jax.grad(lambda x: x.var(0).sum())(batch), atol=1e-8)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_stays_out_of_the_gradients_of_the_others(key, bad):
    class Shows(jw.Env):
        spec, default_params = jw.Spec(jw.Box(), jw.Discrete(1)), 0.0

        def reset(self, key, params=None):
            return params, jw.TimeStep(params)

        def step(self, key, state, action, params=None):
            return state, jw.TimeStep(state**3, state)

    env = jw.pipe(Shows(), jw.vectorize(4), jw.normalize_observation(), jw.normalize_reward())

    def ours(x):
        state, _ = env.reset(key, jw.per_env(jnp.append(x, np.float32(bad))))
        step = env.step(key, state, [0] * 4)[1]
        return step.observation[0] + step.reward[1]

    def plain(x):
        seen = jnp.append(x, x**3)
        return (x[0] ** 3 - seen.mean()) / seen.std() + x[1] / x.std()

    x = np.float32([1.0, -2.0, 0.5])
    np.testing.assert_allclose(jax.jit(jax.grad(ours))(x), jax.grad(plain)(x), rtol=1e-4)


def test_nothing_stalls_after_ten_billion_samples():
    before, steps, n = 1e10, 100_000, 64
    start = Moments.empty(jw.Box()).replace(count=jnp.float32(before), mean=jnp.float32(1e4))
    batch = np.float32(1e4 + 40 + RANDOM.normal(size=n))
    result = accumulate(start, np.broadcast_to(batch, (steps, n)))
    share, shift = steps * n / (before + steps * n), batch.astype(float).mean() - 1e4
    variance = (1 - share) + share * batch.astype(float).var() + share * (1 - share) * shift**2
    assert float(result.count) == pytest.approx(before + steps * n, rel=1e-6)
    assert float(result.mean) - 1e4 == pytest.approx(share * shift, abs=1e-3)
    assert float(result.variance) == pytest.approx(variance, rel=1e-4)


def test_a_bad_env_does_not_reach_the_others(key):
    env = jw.pipe(Given(np.float32([1, 2, 3])), jw.normalize_observation())
    state, step = env.step(key, env.reset(key)[0], [np.nan, 2, 1e30])
    assert np.isnan(step.observation[0]) and step.observation[1:].tolist() == [0, 10]
    assert moments(state).count == 4


def test_a_frozen_pipeline_goes_on_from_a_training_state(key):
    env = jw.pipe(
        jw.make("CartPole-v1"), jw.vectorize(4), jw.normalize_observation(), jw.normalize_reward()
    )
    state, _ = env.step(key, env.reset(key)[0], env.sample_action(key))
    later, _ = jw.freeze(env).step(key, state, env.sample_action(key))
    assert_same(jw.statistics(later), jw.statistics(state))


def test_two_normalisers_keep_their_own_statistics(key):
    stages = (
        jw.normalize_observation(fields="goal[0]"),
        jw.normalize_observation(1, fields="joints"),
    )
    env = jw.pipe(jw.make("PlanarArm", camera=None), jw.vectorize(8), *stages)
    state, step = env.reset(key)
    assert env.spec.observation["goal"] == jw.Box([-10, -1], [10, 1])
    assert_same(jw.freeze(env).reset(key, statistics=jw.statistics(state))[1], step, 1e-6)


def test_statistics_that_do_not_fit_are_refused(key):
    def env(*stages):
        return jw.pipe(jw.make("CartPole-v1"), jw.vectorize(2), *stages)

    saved = jw.statistics(env(jw.normalize_observation()).reset(key)[0])
    with pytest.raises(ValueError, match=r"do not fit.*shape \(4,\)"):
        env(jw.frame_stack(), jw.normalize_observation()).reset(key, statistics=saved)
    with pytest.raises(ValueError, match="no entry 'normalize_reward'"):
        env(jw.normalize_reward()).reset(key, statistics=saved)
    with pytest.raises(ValueError, match="no stage uses"):
        env().reset(key, statistics=saved)


def test_stored_statistics_open(key):
    # Version 1 of the format. Never edit it: every later release must read it.
    stored = {"count": [9.0], "mean": [3.0], "variance": [4.0], "remainder": [[0.0], [0.0], [0.0]]}
    env = jw.freeze(jw.pipe(Given(np.float32([[7]])), jw.normalize_observation()))
    _, step = env.reset(key, statistics={"normalize_observation": {"observation": stored}})
    assert step.observation[0, 0] == pytest.approx(2)
