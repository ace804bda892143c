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


def rbg_key(key):
    return jax.random.wrap_key_data(jax.random.bits(key, (4,), "uint32"), impl="rbg")


@pytest.mark.parametrize(
    "draw",
    [
        lambda key: jax.random.bits(rbg_key(key), (), "uint32"),
        jax.jit(lambda key: jax.random.bits(rbg_key(key), (), "uint32")),
        lambda key: jax.lax.rng_bit_generator(jax.random.bits(key, (4,), "uint32"), ())[1],
    ],
    ids=["key", "key in a jit", "generator"],
)
def test_such_a_key_made_inside_the_branch(draw):
    def ours(flag, key):
        return lanes.replace_where(flag, lambda: draw(key), jnp.uint32(0))

    flags, keys, *_ = arguments((40,))
    assert_same(jax.jit(jax.vmap(ours))(flags, keys), jnp.where(flags, jax.vmap(draw)(keys), 0))


def test_a_gradient_through_a_custom_vjp():
    product = jax.custom_vjp(lambda x, y: x * y)
    product.defvjp(lambda x, y: (x * y, y), lambda y, g: (3 * g * y, None))

    def draw(key):
        return jax.random.uniform(key, dtype="float32")

    @jax.jit
    def one_lane(flag, key, scale):
        return lanes.replace_where(flag, lambda: product(scale, draw(key)), scale)

    flags, keys, scales, _ = arguments((40,))
    gradient = jax.grad(lambda scales: jax.vmap(one_lane)(flags, keys, scales).sum())(scales)
    assert_same(gradient, jnp.where(flags, 3 * jax.vmap(draw)(keys), 1), 1e-6)


@pytest.mark.parametrize(("lanes_shape", "table_shape"), [("b", "9"), ("40", "n"), ("b", "b")])
def test_export_with_symbolic_sizes(lanes_shape, table_shape):
    def program(choose, flags, keys, table):
        def one_lane(flag, key):
            return choose(flag, lambda: (table * fresh(key, 1)["x"][0]).max(), jnp.float32(-1))

        return jax.vmap(one_lane)(flags, keys)

    args = *arguments((40,))[:2], jnp.arange(40 if table_shape == "b" else 9, dtype="float32")
    shapes = jax.export.symbolic_args_specs(args, (lanes_shape, lanes_shape, table_shape))
    exported = jax.export.export(jax.jit(lambda *args: program(lanes.replace_where, *args)))
    expected = program(lambda flag, fresh, old: jnp.where(flag, fresh(), old), *args)
    assert_same(exported(*shapes).call(*args), expected, 1e-6)


def test_with_jit_disabled():
    with jax.disable_jit():
        assert_same(jax.vmap(fast)(*arguments((5,))), jax.vmap(plain)(*arguments((5,))))
