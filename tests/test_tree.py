from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw


def test_merge_takes_a_generator_and_joins_arrays():
    merged = jw.tree.merge(({"a": np.array([i, i]), "b": i} for i in range(2)), concatenate=True)
    assert {k: v.tolist() for k, v in merged.items()} == {"a": [0, 0, 1, 1], "b": [0, 1]}
    assert jw.tree.merge([]) == {}


def test_merge_refuses_unequal_keys():
    with pytest.raises(ValueError, match="item 1"):
        jw.tree.merge([{"a": {"x": 1}}, {"a": {"y": 1}}])


def test_flatten_keys_keeps_list_order_also_under_jit():
    tree = {"j": list(range(12))}
    for flat in jw.tree.flatten_keys(tree), jax.jit(jw.tree.flatten_keys)(tree):
        assert list(flat) == [f"j/{i}" for i in range(12)]


def test_keys_round_trip_and_never_collide():
    space = {"a": {"b": jw.Box(), "c": jw.Discrete(2)}}
    assert jw.tree.unflatten_keys(jw.tree.flatten_keys(space)) == space
    with pytest.raises(ValueError, match="a/b"):
        jw.tree.flatten_keys({"a/b": 1, "a": {"b": 2}})
    with pytest.raises(ValueError, match="both a value"):
        jw.tree.unflatten_keys({"a/b": 1, "a": 2})


def test_ravel():
    assert jw.tree.ravel((np.zeros(3), np.ones(4))).shape == (7,)
    assert jw.tree.ravel({"b": True, "a": 2, "e": {}, "n": np.zeros(0)}).tolist() == [2, 1]
    assert jw.tree.ravel([jnp.int32(4097), jnp.float16(1)]).tolist() == [4097, 1]
    assert jw.tree.ravel({}).shape == (0,)


def test_ordered_reaches_dicts_inside_other_containers():
    tree = jw.tree.ordered([{"z": {"y": 1, "x": 2}, "a": 3}])
    assert isinstance(tree[0]["z"], OrderedDict)
    assert jax.tree.leaves(tree) == [1, 2, 3]


def test_joined_integers_never_wrap():
    tree = {"a": np.uint8([7]), "b": 300}
    assert jw.tree.ravel(tree).tolist() == jax.jit(jw.tree.ravel)(tree).tolist() == [7, 300]
    merged = jw.tree.merge([{"x": jnp.uint8(7)}, {"x": -300}], concatenate=True)
    assert merged["x"].tolist() == [7, -300]
    assert jw.tree.merge([{"x": 2**40}, {"x": 1}], concatenate=True)["x"].tolist() == [2**40, 1]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (jnp.int32(1), np.int64(2**33 + 5)),
        (jnp.int32(-1), np.uint32(2**31)),
        (jnp.float32(0.5), 2**24 + 1),
        (jnp.int32(1), 2**70),
    ],
)
def test_an_integer_that_joining_would_change_is_refused(a, b, default_config):
    with pytest.raises(ValueError, match=f"'b' .* {b}"):
        jw.tree.ravel({"a": a, "b": b})
    with pytest.raises(ValueError, match=f"'x' .* {b}"):
        jw.tree.merge([{"x": a}, {"x": b}], concatenate=True)


def test_joins_that_cannot_be_exact_are_refused_on_the_host_and_under_jit(default_config):
    with pytest.raises(ValueError, match="float64 cannot hold"):
        jw.tree.merge([{"x": 2**53 + 1}, {"x": 0.5}], concatenate=True)
    with pytest.raises(ValueError, match="is uint32, which int32 cannot hold"):
        jax.jit(jw.tree.ravel)((np.uint32(1), np.int32(1)))
