import re

import jax
import jax.numpy as jnp

import jaxwrap as jw
from jaxwrap.core.cpu import with_hints
from tests.support import assert_same


def physics(key, x):
    angle = jax.jit(jnp.sin)(x) + jax.random.normal(jax.random.split(key)[1], dtype=x.dtype)
    return {"pair": jnp.stack([jnp.cos(angle), angle]), "key": jax.random.fold_in(key, 1), "n": 1}


def test_hints_change_neither_values_nor_gradients(key):
    def results(fn):
        gradient = jax.grad(lambda key, x: fn(key, x)["pair"].sum(), 1)
        both = jax.vmap(lambda *args: (fn(*args), gradient(*args)))
        return jax.jit(both)(jax.random.split(key, 9), jnp.arange(9.0))

    assert_same(results(lambda *args: with_hints(physics, *args)), results(physics), 1e-6)


def test_the_compiler_still_takes_the_hints(key):
    with jax.default_device(jax.devices("cpu")[0]):
        env = jw.pipe(jw.make("MountainCar-v0"), jw.vectorize(4096))
        compiled = jax.jit(env.step).lower(key, env.reset(key)[0], env.sample_action(key)).compile()
    assert compiled.as_text().count(" cosine(") == 1
    assert re.search(r"call\(.*loop.*xla_cpu_small_call", compiled.as_text())
