import gc
import re
import weakref

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
import pytest

import jaxwrap as jw
from jaxwrap._compiler import hints, lanes, tracing
from jaxwrap._compiler.hints import with_hints
from tests.compiler import hlo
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
    # JAX 0.10 removes the barrier too early for it to help.
    assert compiled.as_text().count(" cosine(") == 1 or jax.__version_info__ < (0, 11)
    # The reset loop is the only kernel that holds floats.
    assert any(re.search(r"f\d\d\[4096", body) for body in hlo.kernels(compiled.as_text()))


@pytest.mark.parametrize("draws", [jax.random.split, jax.random.bits, jax.random.uniform])
def test_a_small_hash_is_one_kernel(draws, key):
    with jax.default_device(jax.devices("cpu")[0]):
        compiled = jax.jit(lambda key: with_hints(draws, key)).lower(key).compile()
        assert_same(compiled(key), draws(key))
    assert len(hlo.kernels(compiled.as_text())) == 1


def hinted_program():
    """A new function each time, since JAX keeps a function's trace."""

    def one_lane(key, x):
        return lanes.replace_where(x > 0, lambda: with_hints(physics, key, x)["pair"][0], x)

    return jax.jit(jax.vmap(one_lane)), jax.random.split(jax.random.key(0), 999), jnp.ones(999)


@pytest.mark.parametrize("package", [jax, jaxlib])
@pytest.mark.parametrize("version", ["0.9.2", "0.13.0", "0.100.0", "1.10.0"])
def test_hints_are_off_on_an_untested_version(package, version, monkeypatch):
    def marks():
        fn, *args = hinted_program()
        text = fn.trace(*args).lower(lowering_platforms=("cpu",)).as_text()
        return "xla_cpu" in text, "optimization_barrier" in text

    assert marks() == (True, True)
    monkeypatch.setattr(package, "__version__", version)
    assert marks() == (False, False)


@pytest.mark.parametrize("versions", [hints.TESTED_VERSIONS, ()])
def test_evaluating_a_stored_jaxpr(versions, key, monkeypatch):
    monkeypatch.setattr(hints, "TESTED_VERSIONS", versions)
    x, shift = jnp.arange(3.0), jnp.float32([3, 4, 5])
    traced = jax.make_jaxpr(lambda key, x: physics(key, x + shift))(key, x)
    assert_same(hints.evaluate(traced, [key, x]), jax.tree.leaves(physics(key, x + shift)), 1e-6)


def test_an_export_has_no_kernel():
    fn, *args = hinted_program()
    exported = jax.export.export(fn)(*args)
    assert "xla_cpu" not in exported.mlir_module()
    assert_same(exported.call(*args), fn(*args), 1e-6)


def test_nothing_keeps_a_discarded_function_alive(key):
    def use():
        table = jnp.asarray(np.arange(5000, dtype="float32"))
        start = jax.jit(lambda key: jnp.sin(table[(draw(key) * 5000).astype(int)]))

        def one_lane(key, x):
            return lanes.replace_where(x > 0, lambda: with_hints(start, key), x)

        jax.jit(jax.vmap(one_lane))(jax.random.split(key, 999), jnp.ones(999, "float32"))
        return weakref.ref(table), weakref.ref(tracing.jaxpr_of(start.trace(key).jaxpr))

    references = use()
    while gc.collect():  # each of JAX's weak caches lets go only after the one before it
        pass
    assert [reference() for reference in references] == [None, None]


def draw(key, shape=()):
    return jax.random.uniform(key, shape, "float32")


# Each leaves XLA an argument that it finds unused, or an operation that no kernel can hold.
RESETS = {
    "no key": lambda key, p: jnp.float32(1),
    "a slice of a join": lambda key, p: jnp.concatenate([draw(key, (1,)), p])[:1].reshape(()),
    "a constant choice": lambda key, p: jnp.where(jnp.ones((), bool), p[0], draw(key)),
    "times zero": lambda key, p: p[0].astype(int) * 0 + draw(key),
    "an empty array": lambda key, p: jnp.concatenate([p[:0], draw(key, (1,))])[0],
    "a scatter": lambda key, p: p.at[(draw(key) > 0.5).astype(int)].add(1)[0],
    "a product": lambda key, p: p @ draw(key, (2,)),
    "a reduction": lambda key, p: jax.lax.reduce(draw(key, (40,)), p[0] * 0, jnp.maximum, (0,)),
    "a branch": lambda key, p: jax.lax.cond(p[0] > 0, lambda: draw(key), lambda: p[1]),
    "a loop": lambda key, p: jax.lax.fori_loop(0, 3, lambda i, x: x * p[1], draw(key)),
    "eight bits": lambda key, p: p.astype("float8_e4m3fn")[(draw(key) > 0.5).astype(int)],
    "complex numbers": lambda key, p: abs(p[0] * 1j + draw(key)),
    "half precision": lambda key, p: jnp.sin(draw(key).astype("bfloat16")).astype("float32"),
}


@pytest.mark.parametrize("name", RESETS)
def test_any_reset_compiles(name, key, monkeypatch):
    monkeypatch.setattr(lanes, "CPU", lanes.Tuning(0, 1e12))

    def results(choose):
        def one_lane(key, flag, params):
            def fresh():
                return RESETS[name](key, params).astype("float32"), params, jnp.int32(1)

            old = jnp.float32(-1), jnp.zeros_like(params), jnp.int32(0)
            return choose(flag, fresh, old)[0]  # the other leaves are dead code

        inputs = jax.random.split(key, 70), jnp.arange(70) % 3 == 0, jnp.float32([2, 3])
        return jax.jit(jax.vmap(one_lane, (0, 0, None)))(*inputs)

    expected = results(lambda flag, fresh, old: [jnp.where(flag, fresh()[0], old[0])])
    assert_same(results(lanes.replace_where), expected, 1e-2)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("constant", [None, False, True])
def test_one_lane_or_constant_flags_compile(size, constant, key, monkeypatch):
    monkeypatch.setattr(lanes, "CPU", lanes.Tuning(0, 1))

    def one_lane(key, x):
        flag = x > 0 if constant is None else jnp.array(constant)
        fresh = jnp.where(jnp.ones((), bool), x + 1, draw(key)), jnp.array(False)
        return lanes.replace_where(flag, lambda: (fresh[0] + 0 * x, fresh[1]), (x, jnp.array(True)))

    x = jnp.ones(size, "float32")
    new, kept = jax.jit(jax.vmap(one_lane))(jax.random.split(key, size), x)
    assert (new == 2 - kept).all() and (kept == (constant is False)).all()
