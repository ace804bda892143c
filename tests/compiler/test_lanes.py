import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxwrap._compiler import lanes
from tests.support import assert_same

TUNINGS = {
    "where": lanes.Tuning(np.inf, 1),
    "ones": lanes.Tuning(0, 1),
    "chunks": lanes.Tuning(0, 1e12),
}


@pytest.fixture(params=["where", "ones", "chunks", "chunks in a kernel"], autouse=True)
def strategy(request, monkeypatch):
    monkeypatch.setattr(lanes, "CPU", TUNINGS[request.param.split()[0]])
    if "kernel" not in request.param:  # as on an accelerator
        monkeypatch.setattr(lanes, "_KERNEL_WORK", 0)


def fresh(key, scale):
    return {"x": scale * jax.random.uniform(key, (3,), "float32"), "key": key, "n": jnp.int8(7)}


def fast(flag, key, scale, old):
    return lanes.replace_where(flag, lambda: fresh(key, scale), old)


def plain(flag, key, scale, old):
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), fresh(key, scale), old)


def arguments(shape, chance=0.3, impl="threefry2x32"):
    flags = jnp.asarray(np.random.default_rng(0).random(shape) < chance)
    keys, others = (jax.random.split(jax.random.key(seed, impl=impl), shape) for seed in (1, 2))
    old = {"x": jnp.ones((*shape, 3), "float32"), "key": others, "n": jnp.zeros(shape, "int8")}
    return flags, keys, jnp.arange(1, flags.size + 1, dtype="float32").reshape(shape), old


def test_any_number_of_lanes_may_be_flagged():
    ours, theirs = jax.jit(jax.vmap(fast)), jax.jit(jax.vmap(plain))
    for chance in 0, 0.02, 0.5, 1:
        assert_same(ours(*arguments((101,), chance)), theirs(*arguments((101,), chance)))


@pytest.mark.parametrize("outer", [(0, 0, 0, 0), (None, 0, None, 0), (0, None, 0, None)])
def test_nested_vmaps_with_unmapped_arguments(outer):
    inner = (0, 0, None, 0)
    flags, keys, scales, old = arguments((3, 23))
    args = [flags, keys, scales[:, 0], old]
    args = [x if axis == 0 else jax.tree.map(lambda x: x[0], x) for x, axis in zip(args, outer)]
    ours, theirs = (jax.jit(jax.vmap(jax.vmap(fn, inner), outer))(*args) for fn in (fast, plain))
    assert_same(ours, theirs)


def test_gradients_equal_those_of_where():
    flags, keys, scales, old = arguments((40,))

    def gradients(fn):
        def loss(scales, x):
            return (jax.vmap(fn)(flags, keys, scales, old | {"x": x})["x"] ** 2).sum()

        return jax.jit(jax.grad(loss, (0, 1)))(scales, old["x"]), jax.grad(loss, 1)(
            scales, old["x"]
        )

    assert_same(gradients(fast), gradients(plain), 1e-6)


def test_an_input_that_is_not_differentiated_cannot_make_a_nan():
    def loss(x, zero):
        return lanes.replace_where(x > 0, lambda: jnp.sqrt(zero), x)

    assert jax.jit(jax.jacfwd(jax.vmap(loss)))(jnp.ones(2), jnp.zeros(2)).tolist() == [[0, 0]] * 2


def test_keys_whose_draws_depend_on_the_batch():
    args = arguments((40,), impl="rbg")
    assert_same(jax.jit(jax.vmap(fast))(*args), jax.jit(jax.vmap(plain))(*args))


def test_with_jit_disabled():
    with jax.disable_jit():
        assert_same(jax.vmap(fast)(*arguments((5,))), jax.vmap(plain)(*arguments((5,))))
