from collections import OrderedDict, namedtuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym

from jaxwrap import Box, Discrete, spaces
from jaxwrap.spaces.values import coerce
from tests.support import assert_same

INF = np.inf
Pose = namedtuple("Pose", "z a")


@chex.dataclass
class Pair:
    left: object
    right: object


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_samples_of_open_sides_are_finite_inside_and_varied(key, dtype):
    space = Box([2, -INF, -INF, 3e4, -6e4], [INF, -3, INF, INF, 6e4], dtype=dtype)
    draws = spaces.sample(space, key, 1000)
    assert np.isfinite(draws).all() and spaces.contains(spaces.batch(space, 1000), draws)
    assert all(len(np.unique(column)) > 50 for column in draws.T)


def test_integer_samples_cover_their_range_evenly(key):
    pixels = np.asarray(spaces.sample(Box(dtype="uint8"), key, 50_000))
    assert len(np.unique(pixels)) == 256 and abs(pixels.mean() - 127.5) < 1
    # Three quarters of 2**32 is where a remainder of 32 random bits is most uneven.
    for low, high, dtype in (
        (0, 2**31 - 1, "int32"),
        (-(2**31), 2**31 - 1, "int32"),
        (0, 3 << 30, "uint32"),
    ):
        draws = np.asarray(spaces.sample(Box(low, high, dtype=dtype), key, 20_000), float)
        assert draws.min() >= low and abs((draws.mean() - low) / (high - low) - 0.5) < 0.01


def test_leaves_are_sampled_independently_from_either_kind_of_key(key):
    space = {"a": Box(0, 1), "b": Box(0, 1)}
    draws = spaces.sample(space, key, 2000)
    assert abs(np.corrcoef(draws["a"], draws["b"])[0, 1]) < 0.1
    assert_same(spaces.sample(space, jax.random.PRNGKey(0), 2000), draws)


def test_masks_choose_among_categories(key):
    space = {"d": Discrete(4, start=10), "x": Box()}
    draws = spaces.sample(space, key, 200, mask={"d": [1, 0, 0, 1], "x": None})
    assert set(draws["d"].tolist()) == {10, 13}
    assert spaces.sample(Discrete(2), key, 2, mask=np.eye(2)).tolist() == [0, 1]
    with pytest.raises(ValueError, match="one flag per category"):
        spaces.sample(Discrete(3), key, mask=[True, False])


@pytest.mark.parametrize(
    ("space", "value", "inside"),
    [
        (Box(0, 1), 1, True),
        (Box(0, 0.1), 0.1, True),
        (Box(), np.nan, False),
        (Box(0, 1), np.int32(1), False),
        (Box(0, 1, (2,)), [0.5, 0.5], True),
        (Box(0, 1, (2,)), 0.5, False),
        (Box(dtype="uint8"), 300, False),
        (Box(dtype="uint32"), -1, False),
        (Discrete(3), 1.5, False),
        (Discrete(3), 3, False),
        ({"a": Box()}, {"a": 0.0, "b": 0.0}, False),
        ({"a": Box()}, 0.0, False),
        (OrderedDict(b=Box(0, 1), a=Box(2, 3)), {"a": 2.5, "b": 0.5}, True),
        (Pose(Box(0, 1), Box(2, 3)), Pose(0.5, 2.5), True),
        (Pair(left=Box(0, 1), right=Box(2, 3)), Pair(left=2.5, right=0.5), False),
    ],
)
def test_contains_agrees_inside_and_outside_jit(space, value, inside):
    assert spaces.contains(space, value) == inside
    assert jax.jit(lambda value: spaces.contains(space, value))(value) == inside


def test_validate_names_every_bad_field():
    space = {"a": Box(0, 1), "b": {"c": Box(shape=(2,)), "d": Discrete(2)}}
    with pytest.raises(ValueError, match=r"(?s)'a'.*got 3.*'b/c'.*\(3,\).*'b/d'.*float32"):
        spaces.validate(space, {"a": 3.0, "b": {"c": np.zeros(3), "d": np.float32(0)}})


def test_infer_and_placeholder_keep_containers():
    space = spaces.infer(Pose(np.zeros(2, "uint8"), {"x": True}))
    assert space == Pose(Box(shape=(2,), dtype="uint8"), {"x": Box(dtype=bool)})
    assert spaces.contains(space, spaces.placeholder(space))
    assert spaces.placeholder(Box([3, -5], [4, -2])).tolist() == [3, -2]


def test_flatten_uses_the_order_of_the_space():
    space = OrderedDict(b=Box(shape=(1,)), a=Box(shape=(2,)))
    for flatten in spaces.flatten, lambda s, v: jax.jit(lambda v: spaces.flatten(s, v))(v):
        assert flatten(dict(space), OrderedDict(b=[7], a=[1, 2])).tolist() == [1, 2, 7]
        assert flatten(space, {"a": [1, 2], "b": [7]}).tolist() == [7, 1, 2]


def test_flat_bounds():
    flat = spaces.flatten_space({"a": Box(-1, 1, (2,)), "b": Box(0, 5)})
    assert (flat.low.tolist(), flat.high.tolist()) == ([-1, -1, 0], [1, 1, 5])


@pytest.mark.parametrize("x64", [False, True])
def test_mixed_dtypes_flatten_to_the_declared_one_and_back(x64):
    with jax.enable_x64(x64):
        space = {"a": Box(shape=(1,), dtype="int32"), "b": Box(shape=(1,))}
        vector = spaces.flatten(space, {"a": np.int32([3]), "b": np.float32([0.5])})
        assert vector.tolist() == [3, 0.5] and vector.dtype == spaces.flatten_space(space).dtype
        assert spaces.unflatten(space, vector)["a"].dtype == np.int32


def test_flatten_matches_gymnasium_and_round_trips_with_batch_dimensions(key):
    space = {"a": Discrete(3, start=-1), "m": Discrete([2, 4]), "x": Box(-1, 1, (2, 2))}
    theirs = gym.Dict(
        a=gym.Discrete(3, start=-1), m=gym.MultiDiscrete([2, 4]), x=gym.Box(-1, 1, (2, 2))
    )
    value = spaces.sample(space, key, (3, 5))
    vector = spaces.flatten(space, value)
    one = jax.tree.map(lambda x: np.asarray(x[2, 4]), value)
    assert_same(vector[2, 4], gym.flatten(theirs, one))
    assert_same(spaces.unflatten(space, vector), value)


def test_large_integers_flatten_exactly():
    space = (Box(dtype="int32"), Discrete(2))
    assert spaces.unflatten(space, spaces.flatten(space, (2**31 - 3, 1)))[0] == 2**31 - 3


def test_rescale():
    assert spaces.rescale([-3, 0, 1], (-1, 1), (0, 8)).tolist() == [0, 4, 8]
    assert spaces.rescale([1, 1], (0, 1), np.array([[0, 2], [5, 3]])).tolist() == [2, 3]
    assert jax.jit(spaces.rescale)(0.5, (0, 1), (jnp.zeros(2), jnp.array([2, 4]))).tolist() == [
        1,
        2,
    ]
    assert np.isnan(spaces.rescale(np.nan, (0, 1), (3, 3)))
    with pytest.raises(ValueError, match="low < high"):
        spaces.rescale(0, (1, 1), (0, 1))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint8", np.int32(257)),
        ("uint8", -1),
        ("int32", 2**33 + 5),
        ("bool", 2),
        ("float16", 10**5),
    ],
)
def test_a_host_integer_that_does_not_fit_is_refused(dtype, value):
    for convert in coerce, spaces.flatten:
        with pytest.raises(ValueError, match=f"'x': {value} does not fit {dtype}"):
            convert({"x": Box(dtype=dtype)}, {"x": value})


def test_a_traced_integer_saturates_and_one_that_fits_is_the_same_tracer():
    @jax.jit
    def narrowed(x):
        assert coerce(Box(shape=(3,), dtype="int32"), x) is x
        signed = coerce(Box(shape=(3,), dtype="int32"), x.astype("uint32"))
        return coerce(Discrete(3, (3,), "uint8"), x), signed

    assert_same(
        narrowed(np.int32([257, -1, 2])), (np.array([255, 0, 2]), np.array([257, 2**31 - 1, 2]))
    )
    assert spaces.unflatten(Box(dtype="uint8"), np.int32([257])) == 255


def test_integers_that_floats_would_round_are_not_flattened_beside_them():
    stated, unbounded = ({"n": Box(0, high, dtype="int32"), "x": Box()} for high in (10**9, None))
    value = {"n": 2**24 + 1, "x": 0.5}
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match=r"'n' .*rounds integers above 16,777,216"):
            spaces.flatten_space(stated)
        with pytest.raises(ValueError, match="'n' has 16777217"):
            spaces.flatten(unbounded, value)
    with jax.enable_x64(True):
        assert spaces.flatten(stated, value).tolist() == [2**24 + 1, 0.5]
