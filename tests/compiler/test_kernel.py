"""Each way to leave a kernel's parameter unused. A mistake here may abort the whole process."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from jaxwrap._compiler.kernel import one_kernel
from tests.compiler import hlo
from tests.support import Drift, assert_same

TABLE = np.arange(5000, dtype="float32")


def add(a, b):
    return [a * 2 + b]


def branch(call, x):
    return jax.lax.cond(x[1] > 0, lambda y: call(add, x, y), lambda y: [y], TABLE)


def scan(call, x):
    return jax.lax.scan(lambda x, _: (call(add, x, TABLE)[0], None), x, length=2)[0]


PROGRAMS = {
    "an unused argument": lambda call, x: call(lambda a, b: [a + 1], x, x * x),
    "an argument that cancels": lambda call, x: call(
        lambda a, b: [a + 0 * b], x > 9, x.astype(int)
    ),
    "an unused result": lambda call, x: call(lambda a, b: [a + 1, b + 1], x, x * x)[0],
    "an unchanged result": lambda call, x: call(lambda a, b: [a, b], x, TABLE),
    "a constant argument": lambda call, x: call(add, x, TABLE),
    "a constant that XLA works out": lambda call, x: call(add, x, jnp.asarray(TABLE)[::-1] + 1),
    "only constants": lambda call, x: call(add, TABLE, TABLE + 1),
    "a constant inside": lambda call, x: call(lambda a: add(a, TABLE), x),
    "a constant in a jit": lambda call, x: call(jax.jit(lambda a: add(a, TABLE)), x),
    "a value closed over": lambda call, x: call(lambda a: [a + 1, x][:1], x * x),
    "an unused scalar": lambda call, x: call(lambda a, b: [a + 1], x, x[3]),
    "an unused constant in a jit": lambda call, x: call(
        jax.jit(lambda a: [a.astype(int) + 0 * jnp.asarray(TABLE).astype(int)]), x
    ),
    "one argument twice": lambda call, x: call(add, x, x),
    "a kernel in a kernel": lambda call, x: call(lambda a, b: call(add, a, TABLE), x, x * x),
    "vmap": lambda call, x: jax.vmap(lambda a: call(add, a, TABLE))(x[:3]),
    "cond": branch,
    "scan": scan,
    "remat": lambda call, x: jax.checkpoint(lambda x: call(add, x, TABLE))(x),
    "grad": lambda call, x: jax.grad(lambda y: (y * call(add, x, TABLE)[0]).sum())(x),
    "shard_map": lambda call, x: jax.shard_map(
        lambda x: call(add, x, TABLE),
        mesh=jax.sharding.Mesh(jax.devices("cpu")[:1], ("i",)),
        in_specs=jax.P("i"),
        out_specs=jax.P("i"),
        check_vma=False,
    )(x),
}


def plainly(fn, *args):
    return fn(*args)


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_parameter_keeps_a_use(name):
    x = jax.device_put(TABLE % 11, jax.devices("cpu")[0])
    compiled = jax.jit(lambda x: PROGRAMS[name](one_kernel, x), keep_unused=True).lower(x).compile()
    assert hlo.kernels(compiled.as_text()) and not hlo.unused_parameters(compiled.as_text())
    assert_same(compiled(x), PROGRAMS[name](plainly, x))


def test_arguments_without_elements():
    assert jax.jit(lambda a, b: one_kernel(lambda a, b: [a + 1], a, b))(1, TABLE[:0]) == [2]
    assert jax.jit(lambda: one_kernel(lambda: [jnp.int32(3)]))() == [3]


def test_a_gradient_through_a_kernel():
    assert jax.jit(jax.grad(lambda x: one_kernel(add, x, 1.0)[0]))(5.0) == 2


def test_a_step_that_closes_over_a_large_state(key):
    env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(4096))
    state, action = env.reset(key)[0], env.sample_action(key)
    closed = jax.jit(lambda action: env.step(key, state, action))
    assert_same(closed(action), env.step(key, state, action), 1e-6)


def test_a_vmap_over_autoreset_exports_for_any_batch_size(key):
    env = jw.pipe(Drift(), jw.autoreset())
    step = jax.jit(jax.vmap(lambda key: env.step(key, env.reset(key)[0], 0.5)[1].observation))
    any_size = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b"), key.dtype)
    exported = jax.export.export(step)(any_size)
    for size in 1, 300:
        keys = jax.random.split(key, size)
        assert_same(exported.call(keys), step(keys), 1e-6)
