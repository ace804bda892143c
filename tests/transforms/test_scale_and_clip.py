import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from jaxwrap import Box, Discrete
from tests.support import Script, assert_same, column, first, play, received, showing

FLOAT_MAX = np.finfo("float32").max


def test_a_negative_scale_swaps_the_bounds():
    assert first(showing(3.0, Box(1, 3)), jw.scale_observation(-0.5)) == (Box(-6, -2), -6)
    assert jw.pipe(Script(action=Box(1, 3)), jw.scale_action(-0.5)).spec.action == Box(-6, -2)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_values_on_their_bounds_stay_inside_under_jit(dtype, key):
    edge = np.random.default_rng(0).uniform(1, 99, 300).astype(jnp.dtype(dtype))
    space = Box(-edge, edge, dtype=dtype)
    spec = jw.Spec(space, space)
    for stage in (
        jw.chain(
            jw.scale_observation(3),
            jw.scale_observation(0.7),
            jw.scale_action(3),
            jw.scale_action(0.7),
        ),
        jw.chain(jw.standardize_observation(0.1, 3), jw.rescale_action(0.1, 0.7)),
        jw.chain(jw.rescale_observation(0.1, 0.7), jw.cast_observation("float16")),
    ):
        outer = stage.spec_fn(spec)
        data = jw.Trajectory(
            np.stack([-edge, edge]), np.stack([outer.action.low, outer.action.high])
        )
        result = jw.apply(stage, spec, data, actions="agent")
        jw.spaces.validate(jw.spaces.batch(outer.observation, 2), result.observation)
        jw.spaces.validate(jw.spaces.batch(space, 2), result.action)


def test_what_was_outside_is_never_clamped():
    for stage, expected in (jw.scale_observation(2), 4), (jw.rescale_observation(0, 2), 16):
        assert play(jw.pipe(showing(8.0, Box(0, 1)), stage), 0)[0].observation == expected
    assert received(Box(0, 1), jw.scale_action(2), 4.0) == 8


def test_scales_of_subtrees_leaves_and_blocks_multiply():
    ones = {"a": {"b": np.ones((4, 2), "float32"), "n": np.int32(1)}, "c": np.float32(1)}
    scales = [(("a",), 2.0), (("a", "b", [(0, 3), ()]), 2.0), ("a.b[0, 1]", 0.25)]
    _, value = first(showing(ones), jw.scale_observation(scales))
    assert value["a"]["b"].tolist() == [[0.25, 1], [0.25, 0.25], [0.25, 0.25], [0.5, 0.5]]
    assert (value["a"]["n"], value["c"]) == (1, 1)
    assert received(Box(shape=(2,)), jw.scale_action({"[1]": 3}), [1, 1]).tolist() == [1, 3]


def test_the_path_of_a_pair_may_be_a_list():
    env = showing({"a": {"b": np.float32(1), "c": np.float32(1)}, "b": np.float32(1)})
    _, value = first(env, jw.scale_observation([[["a", "b"], 2.0]]))
    assert value == {"a": {"b": 0.5, "c": 1}, "b": 1}


@pytest.mark.parametrize("scales", [0, np.inf, np.nan, {"n": 2}, {}, 1e300, [1, 2, 3]])
def test_bad_scales_are_refused(scales):
    env = showing({"x": np.float32([1, 1]), "n": np.int32(1)})
    with pytest.raises(ValueError, match="scale_observation"):
        jw.pipe(env, jw.scale_observation(scales))


def test_standardize_takes_statistics_by_field():
    env = showing({"a": np.uint8([10, 20]), "b": np.float32(5)})
    _, value = first(env, jw.standardize_observation({"a": [2, 4]}, {"a": 4}))
    assert (value["a"].tolist(), value["b"]) == ([2, 4], 5)


def test_rescaling_onto_integer_actions_rounds():
    space = Box(0, 8, (4,), "int32")
    assert received(space, jw.rescale_action(), [-1, -0.5, 0, 1]).tolist() == [0, 2, 4, 8]
    assert received(space, jw.rescale_action(), [-9, -0.51, 0.2, 9]).tolist() == [0, 2, 5, 8]
    assert jw.pipe(Script(action=space), jw.rescale_action()).spec.action == Box(-1, 1, (4,))


def test_rescaling_degenerate_and_open_ranges():
    assert received(Box(3, 3), jw.rescale_action(), 0.4) == 3
    with pytest.raises(ValueError, match="low must be below high"):
        jw.rescale_action(1, 1)
    with pytest.raises(ValueError, match=r"'arm/torque'.*unbounded"):
        jw.pipe(Script(action={"arm": {"torque": Box(-FLOAT_MAX, FLOAT_MAX)}}), jw.rescale_action())


def test_rescaling_a_block_leaves_an_open_neighbour_alone():
    space = Box([0, -np.inf], [10, np.inf])
    assert received(space, jw.rescale_action(fields="[0]"), [0, 77]).tolist() == [5, 77]


def test_rescaling_pixels():
    space, value = first(showing(np.uint8([0, 51, 255])), jw.rescale_observation(0, 1))
    assert space == Box(0, 1, (3,))
    assert_same(value, np.array([0, 0.2, 1]), 1e-6)
    assert (value[0], value[2]) == (0, 1)


def test_clipping_sets_the_spec():
    assert first(showing(np.uint8(200)), jw.clip_observation(-5, 100.5)) == (
        Box(0, 100, dtype="uint8"),
        100,
    )
    assert first(showing(2.0, Box(1, 3)), jw.clip_observation(low=7)) == (Box(7, 7), 7)
    assert column(play(jw.pipe(Script(), jw.clip_reward(high=2)), 3), "reward") == [0, 1, 2, 2]


def test_clip_action_narrows_and_spares_discrete_actions():
    space = {"x": Box([-np.inf, 0], [np.inf, 1]), "h": Box(dtype="float16"), "d": Discrete(3)}
    assert jw.pipe(Script(action=space), jw.clip_action()).spec.action["x"] == Box(
        [-1e9, 0], [1e9, 1]
    )
    got = received(space, jw.clip_action(-2, 2), {"x": [-5, 5], "h": 3, "d": 2})
    assert (got["x"].tolist(), got["h"], got["d"]) == ([-2, 1], 2, 2)
    assert received(Discrete(3), jw.chain(jw.clip_action(), jw.rescale_action()), 2) == 2


@pytest.mark.parametrize(
    "stage", [jw.clip_action(), jw.rescale_action(), jw.scale_action(2), jw.flatten_action()]
)
def test_a_nan_action_never_becomes_legal(key, stage):
    env = jw.pipe(Script(action=Box(0, 1, (1,))), stage)
    assert np.isnan(
        jax.jit(env.step)(key, env.reset(key)[0], jnp.array([np.nan]))[1].info["action"]
    )


def test_a_nan_is_no_legal_integer_either():
    space = Box(0, 8, dtype="int32")
    assert not jw.spaces.contains(space, received(space, jw.rescale_action(), np.nan))


def test_clip_action_raises_on_nan_outside_jit():
    with pytest.raises(ValueError, match="'action/x' is NaN"):
        received({"x": Box()}, jw.chain(jw.clip_action()), {"x": np.nan})


def test_cast():
    assert first(showing(2.7, Box(-1.5, 2.7)), jw.cast_observation("int8")) == (
        Box(-1, 2, dtype="int8"),
        2,
    )
    with pytest.raises(ValueError, match="outside uint8"):
        jw.pipe(showing(1.0, Box(0, 300)), jw.cast_observation("uint8"))


@pytest.mark.parametrize("dtype", ["float64", np.int64])
def test_a_cast_to_64_bits_gives_them_or_is_refused(dtype):
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        jw.pipe(showing(1.0, Box(0, 3)), jw.cast_observation(dtype))
    with jax.enable_x64(True):
        assert first(showing(1.0, Box(0, 3)), jw.cast_observation(dtype))[1].dtype == dtype


@pytest.mark.parametrize("scales", [255, {"camera": 255}, {"camera/*": 255}])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_scaling_never_passes_over_pixels(scales, dtype):
    env = showing({"camera": {"rgb": np.ones((8, 8, 3), dtype), "zoom": np.float32(255)}})
    with pytest.raises(ValueError, match=r"'camera/rgb' is a uint.*rescale_observation"):
        jw.pipe(env, jw.scale_observation(scales))
    assert first(env, jw.scale_observation(255, fields="camera/zoom"))[1]["camera"]["zoom"] == 1


@pytest.mark.parametrize(
    ("scales", "expected"),
    [
        ([[[[[0, 2]]], 3.0]], [3, 3, 1, 1]),
        ([[[[[0, None, 2]]], 3.0], [[[3]], 2.0]], [3, 1, 3, 2]),
        ([[[], 3.0]], [3, 3, 3, 3]),
        ([], [1, 1, 1, 1]),
    ],
)
def test_gym_jiminys_scales_of_a_bare_array_as_json_gives_them(scales, expected):
    assert received(Box(shape=(4,)), jw.scale_action(scales), [1] * 4).tolist() == expected


def test_nested_lists_of_one_shape_are_an_array_of_scales():
    scales = [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]
    ones = np.ones((2, 2, 2))
    assert received(Box(shape=ones.shape), jw.scale_action(scales), ones).tolist() == scales


def test_gym_jiminys_block_on_a_subtree_is_taken_from_each_leaf():
    env = showing({"arm": {"q": np.ones(2, "float32"), "v": np.ones(3, "float32")}})
    arm = first(env, jw.scale_observation([(("arm", [(0, 1)]), 2.0)]))[1]["arm"]
    assert (arm["q"].tolist(), arm["v"].tolist()) == ([0.5, 1], [0.5, 1, 1])


def test_standardize_takes_lists_of_pairs_for_different_fields():
    env = showing({"a": np.float32(6), "b": np.float32(6)})
    assert first(env, jw.standardize_observation([("a", 1)], [("b", 2)]))[1] == {"a": 5, "b": 3}
