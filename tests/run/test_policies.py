"""A rollout acts with the policy as it is at the call, and compiles only for a new structure."""

import argparse
import functools
import weakref

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.run.support import ENV, START, actions, alive, by_hand, compilations, run
from tests.support import KEY, Drift, assert_same

GAIN = 0.0


def with_cond(key, x, w, e):
    return jax.lax.cond(x > e, lambda: x * e + w[0], lambda: w[1] - e)


def with_scan(key, x, w, e):
    x = x.astype(float)
    last, each = jax.lax.scan(lambda c, v: (c * e + v * w[0], c - e), x, w, reverse=True)
    return last + each[0]


def with_while(key, x, w, e):
    return jax.lax.while_loop(lambda y: y < w[0] + 4 * e, lambda y: y + e * w[1], x.astype(float))


@pytest.mark.parametrize(
    "fn",
    [
        lambda key, x, w, e: jax.nn.softmax(jax.nn.relu(w * x) + w * e)[0],
        lambda key, x, w, e: jnp.where(jax.random.uniform(key) < e, w[0], jax.random.normal(key)),
        with_cond,
        with_scan,
        with_while,
    ],
)
def test_other_weights_and_numbers_do_not_compile_again(fn):
    def fresh(w, e):
        return functools.partial(fn, w=jnp.array(w), e=e)

    actions(fresh([1.0, 2.0], 0.01))
    other = fresh([0.5, 0.25], 0.99)
    with compilations() as compiled:
        played = actions(other)
    assert not compiled
    assert_same(played, by_hand(other), 1e-5)


def test_a_square_stays_a_constant_for_the_compiler():
    def power(exponent):
        return actions(lambda key, x: (x * 0 + 4) ** exponent)[0]

    assert_same([power(2.0), power(0.5), power(1.5), power(2.5)], [16.0, 2.0, 8.0, 32.0], 1e-6)
    assert " 2.0:f" in str(jax.make_jaxpr(lambda: power(2.0))())


def test_a_body_that_is_used_twice_does_not_tie_its_numbers():
    def twice(first, second):
        return lambda key, x: jax.lax.scan(second, jax.lax.scan(first, x, length=1)[0], length=1)[0]

    def adding(n):
        return lambda x, _: (x + n, None)

    same = adding(1.0)
    actions(twice(same, same))
    assert_same(actions(twice(adding(2.0), adding(3.0)))[0], START[0].layers + 5, 1e-6)


@pytest.mark.parametrize(("shape", "dtype"), [(1, "float32"), (1, "float64"), ((), "float64")])
def test_what_a_policy_reads_is_read_at_each_call(monkeypatch, shape, dtype):
    config, table = argparse.Namespace(bias=0.0), np.zeros(shape, dtype)

    class Agent:
        weight = 0.0

        def act(self, key, x):
            return jax.nn.relu(x * 0 + table).sum() + config.bias + GAIN + self.weight

    agent = Agent()
    assert actions(agent.act)[0] == 0
    config.bias, table[...], agent.weight = 1.0, 2.0, 4.0
    monkeypatch.setitem(globals(), "GAIN", 8.0)
    assert actions(agent.act)[0] == 15


def test_an_equinox_module_is_a_policy():
    class Constant(eqx.Module):
        bias: jax.Array

        def __call__(self, carry, key, step):
            return carry, self.bias, None

    assert [run(Constant(jnp.array(x)))[1].action[0] for x in (0.0, 1.0)] == [0, 1]


def test_a_plain_object_that_keeps_its_own_key_is_told_of_carry():
    agent = argparse.Namespace(key=KEY)

    def act(key, x):
        agent.key, key = jax.random.split(agent.key)
        return jax.random.uniform(key)

    with pytest.raises(jax.errors.UnexpectedTracerError, match="goes in carry"):
        actions(act), actions(act)


def test_different_callbacks_never_share_a_program():
    def returning(value):
        return lambda key, x: jax.pure_callback(lambda: np.asarray(value, x.dtype), x)

    def logging_to(log):
        return lambda key, x: (jax.debug.callback(log, x), x)[1]

    assert [actions(returning(value))[0] for value in (1, 2)] == [1, 2]
    first, second = [], []
    actions(logging_to(first.append)), actions(logging_to(second.append))
    with compilations() as compiled:
        actions(logging_to(second.append))
    jax.effects_barrier()
    assert (len(first), len(second), compiled) == (2, 4, [])


@pytest.mark.parametrize(("shape", "dtype"), [(2, "float32"), (2, "float64"), ((), "float64")])
def test_different_nested_constants_never_share_a_program(shape, dtype):
    def adding(nested):
        return jax.jit(lambda key, x: jnp.max(x * 0 + nested))

    table = np.zeros(shape, dtype)
    for value in 1.0, 2.0:
        table[...] = value
        assert actions(adding(table))[0] == actions(adding(jnp.full(shape, value)))[0] == value


def with_jvp(slope):
    fn = jax.custom_jvp(lambda x: x)
    fn.defjvp(lambda x, tangent: (x[0], slope * tangent[0]))
    return fn


def with_vjp(slope):
    fn = jax.custom_vjp(lambda x: x)
    fn.defvjp(lambda x: (x, None), lambda _, cotangent: (slope * cotangent,))
    return fn


@pytest.mark.parametrize("identity", [with_jvp, with_vjp, lambda slope: jax.jit(with_jvp(slope))])
def test_a_gradient_never_uses_a_stale_rule(identity):
    def played(slope, w):
        return actions(lambda key, x: identity(slope)(w))[0]

    w = jnp.ones(())
    played(1.0, w)
    assert jax.grad(functools.partial(played, 2.0))(w) == 2
    assert jax.grad(jax.jit(functools.partial(played, 3.0)))(w) == 3
    assert jax.grad(lambda w: jax.vmap(functools.partial(played, 4.0))(w[None])[0])(w) == 4


def test_a_policy_may_close_over_tracers():
    def played(w):
        return actions(lambda key, x: jax.nn.relu(w) * 2.0)[1]

    weights = jnp.array([1.0, 3.0])
    assert jax.jit(played)(3.0) == 6 and jax.grad(played)(3.0) == 2
    assert jax.lax.scan(lambda _, w: (None, played(w)), None, weights)[1].tolist() == [2, 6]
    assert jax.vmap(played)(weights).tolist() == [2, 6]
    other = weights + 1
    with compilations() as compiled:
        result = jax.vmap(played)(other)
    assert result.tolist() == [4, 8] and not compiled


@pytest.mark.parametrize(
    ("start", "update"),
    [(0, lambda c: c + 0.5), (0, lambda c: c + jnp.uint8(200)), (0.0, lambda c: c + 1)],
)
def test_a_python_scalar_in_carry_settles_as_in_scan(start, update):
    expected = jax.lax.scan(lambda c, _: (update(c), None), start, length=2)[0]
    carry = run(lambda c, key, step: (update(c), 0.0, None), start)[0][2]
    assert carry == expected and jax.typeof(carry) == jax.typeof(expected)


def test_a_python_scalar_in_the_step_settles_too():
    def policy(carry, key, step):
        return carry, step.reward + 1, None

    state, step = START
    played = jw.rollout(ENV, policy, KEY, state, step.replace(reward=0), 2)[1].action
    assert_same(played, run(policy)[1].action)


def test_a_constant_action_is_screened():
    env = jw.make("CartPole-v1")
    with pytest.raises(ValueError, match="7 is not an action"):
        jw.rollout(env, jw.policy(lambda key, x: 7), KEY, *env.reset(KEY), 2)


def test_a_policy_and_its_weights_are_not_kept():
    def once():
        w = jnp.ones(7)
        policy = jw.policy(lambda key, x: jax.nn.relu(w * x).mean())
        jax.block_until_ready(run(policy))
        return weakref.ref(w), weakref.ref(policy.fn)

    assert not alive([*once(), *once()])


def test_only_the_last_few_programs_are_kept():
    def once():
        def log(x):
            pass

        policy = jw.policy(lambda key, x: (jax.debug.callback(log, x), x)[1])
        jax.eval_shape(lambda: run(policy))
        return weakref.ref(log)

    assert alive([once() for _ in range(24)]) <= 16


@pytest.mark.parametrize("progress", [False, True])
def test_a_discarded_env_goes_with_its_rollouts(progress):
    def once():
        source, table = Drift(), jnp.ones(9)
        source.default_params["scale"] = table[0]
        env = jw.pipe(source, jw.map_reward(lambda reward: (reward * table).sum()))
        policy = jw.policy(lambda key, x: jax.nn.relu(x))
        jax.block_until_ready(jw.rollout(env, policy, KEY, *env.reset(KEY), 2, progress=progress))
        return map(weakref.ref, (source, env, table))

    assert not alive(list(once()))
