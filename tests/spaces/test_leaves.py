import copy
import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from jaxwrap import Box, Discrete

INF = np.inf


def test_open_sides_of_an_integer_box_are_the_ends_of_its_dtype():
    high = np.array([5, INF])
    assert Box(0, high, dtype="int32").high.tolist() == [5, 2147483647]
    assert high.tolist() == [5, INF]
    assert Box(dtype="uint32").high == 2**32 - 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Box(0, 70000, dtype="float16"), "65504"),
        (lambda: Box(0, 256, dtype="uint8"), "255"),
        (lambda: Box(-1, 1, dtype="uint8"), "outside uint8"),
        (lambda: Box(1, 0), "above"),
        (lambda: Box(np.nan, 1), "NaN"),
        (lambda: Box(INF, INF), "low cannot"),
        (lambda: Box([0, 0], 1, (3,)), "do not fit"),
        (lambda: Box([0, 0], [1, 1, 1]), "each other"),
        (lambda: Box(0, 1, (-1,)), "none negative"),
        (lambda: Box("a", 1), "numbers"),
        (lambda: Box(dtype="complex64"), "floats, integers or bools"),
        (lambda: Discrete(0), "n >= 1"),
        (lambda: Discrete(2.5), "whole"),
        (lambda: Discrete(300, dtype="uint8"), "255"),
        (lambda: Discrete(2, dtype="float32"), "integer dtype"),
    ],
)
def test_bad_leaves_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_side_at_the_largest_float_is_open(dtype):
    largest = jnp.finfo(dtype).max
    assert not Box(0, largest, dtype=dtype).is_bounded
    assert Box(-largest, float(largest), dtype=dtype) == Box(dtype=dtype)


def test_wide_dtypes_narrow_as_jax_does():
    with jax.enable_x64(False):
        assert Box(0, np.iinfo("int64").max, dtype="int64") == Box(0, dtype="int32")
        assert Box(dtype="float64").dtype == np.float32
    with jax.enable_x64(True):
        assert Box(0, 2**62 + 1, dtype="int64").high == 2**62 + 1
        assert Box(dtype="uint64").num_values == 2**64


@pytest.mark.parametrize("leaf", [Box([0, -1], 2, (3, 2), name="x"), Discrete([2, 3], start=-1)])
def test_leaves_are_immutable_values(leaf):
    for other in pickle.loads(pickle.dumps(leaf)), copy.deepcopy(leaf), leaf.replace(name="y"):
        assert other == leaf and hash(other) == hash(leaf)
    assert leaf != leaf.replace(dtype="int16")
    with pytest.raises(AttributeError):
        leaf.shape = ()
    with pytest.raises(ValueError, match="read-only"):
        leaf.low[...] = 0


def test_equality_ignores_how_bounds_were_written():
    assert Box(-0.0, 1, (2,)) == Box(jnp.zeros(2), [1, 1])
    assert Box(0, 2, dtype="int32") != Discrete(3)


def test_properties():
    assert Discrete([2, 5], start=1).high.tolist() == [2, 5]
    assert Discrete(4).n == Discrete(4).num_values == 4
    assert Box(dtype=bool).num_values == 2 and Box().num_values is None
    assert Box(dtype="uint8").is_discrete and Box().is_continuous


def test_scalar_bounds_never_take_the_full_shape():
    tracemalloc.start()
    space = jw.spaces.batch(Box(0, 1, (1080, 1920, 3)), 1000)
    assert space == space.replace(low=space.low) and hash(space) and space.is_bounded
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_a_spec_refuses_foreign_spaces():
    with pytest.raises(ValueError, match="observation/x"):
        jw.Spec({"x": 3}, Box())


def test_none_keeps_a_shape_or_a_dtype():
    for leaf in Box(0, 9, (2, 3), "uint8"), Discrete(3, (2,), "int8"):
        assert leaf.replace(shape=None, dtype=None) == leaf


def test_a_name_is_shown():
    assert repr(Box(0, 1, name="grip")) == "Box(0, 1, (), float32, name='grip')"
    assert repr(Discrete(2, name="gear")) == "Discrete(2, name='gear')"
