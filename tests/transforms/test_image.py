import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from jaxwrap import Box
from tests.support import Script, assert_same, first, play, showing

RANDOM = np.random.default_rng(0)
SIZES = [
    (210, 160, 84, 84),
    (8, 8, 4, 4),
    (5, 7, 5, 21),
    (3, 3, 1, 1),
    (97, 301, 41, 64),
    (1, 1, 3, 2),
]
SIZES += RANDOM.integers(1, 70, (30, 4)).tolist()


def run(transform, image):
    return np.asarray(jw.apply(transform, jw.Spec(jw.spaces.infer(image), Box()), image))


@pytest.mark.parametrize(("rows", "columns", "height", "width"), SIZES)
def test_resize_is_within_one_level_of_opencv(rows, columns, height, width):
    random = np.random.default_rng(rows)
    image = random.integers(0, 256, (rows, columns, 3)[: 2 + rows % 2], "uint8")
    ours = run(jw.resize(height, width), image)
    theirs = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    assert ours.dtype == np.uint8 and ours.shape == theirs.shape
    assert abs(ours.astype(int) - theirs).max() <= 1


@pytest.mark.parametrize("size", [(7, 5), (40, 33), (7, 33)])
def test_float_images_match_opencv_and_stay_in_bounds(size):
    image = RANDOM.random((20, 18, 3), "float32")
    assert_same(
        run(jw.resize(*size), image),
        cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA),
        1e-5,
    )
    first(
        showing(np.full_like(image, 0.7), Box(0, 0.7, image.shape)),
        jw.resize(*size),
        jw.grayscale(),
    )


def test_an_infinite_depth_stays_where_it_is():
    depth = np.ones((9, 9), "float32")
    depth[0, 0] = np.inf
    small = run(jw.resize(4, 4), depth)
    assert np.isposinf(small[0, 0]) and np.isfinite(small).sum() == 15


def test_height_comes_before_width():
    image = np.zeros((8, 12, 3), "uint8")
    image[:, 6:] = 200
    space, value = first(showing(image), jw.resize(2, 4))
    assert space.shape == (2, 4, 3) and value[..., 0].tolist() == [[0, 0, 200, 200]] * 2


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_grayscale_matches_opencv(dtype):
    image = (
        RANDOM.random((40, 40, 3)) * {"uint8": 256, "uint16": 65536, "float32": 1}[dtype]
    ).astype(dtype)
    assert_same(run(jw.grayscale(), image)[..., 0], cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), 1e-4)


def test_gray_of_white_and_red():
    space, value = first(showing(np.uint8([[[255, 255, 255], [255, 0, 0]]])), jw.grayscale())
    assert space.shape == (1, 2, 1) and value.ravel().tolist() == [255, 76]


def test_pixels_do_not_depend_on_the_default_matmul_precision():
    image, stage = (
        RANDOM.integers(0, 256, (210, 160, 3), "uint8"),
        jw.chain(jw.grayscale(), jw.resize(84, 84)),
    )
    expected, spec = run(stage, image), jw.Spec(jw.spaces.infer(image), Box())
    with jax.default_matmul_precision("bfloat16"):
        assert_same(run(stage, image), expected)
        # A CPU ignores the setting, so also read what an accelerator would be told.
        exported = jax.export.export(
            jax.jit(lambda x: jw.apply(stage, spec, x)), platforms=["tpu"]
        )(image)
    products = [
        line
        for line in exported.mlir_module().splitlines()
        if "dot_general" in line and "precision" in line
    ]
    assert products and all("HIGHEST, HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("factory", "arguments"),
    [
        (jw.resize, (4, 5)),
        (jw.grayscale, ()),
        (jw.crop, (1, 2, 3, 4)),
        (jw.random_crop, (0.5,)),
        (jw.random_flip, (1, 1)),
    ],
)
def test_channels_first_gives_the_same_pixels(factory, arguments):
    env = showing(RANDOM.integers(0, 256, (6, 9, 3), "uint8"))
    before = first(env, jw.channels_first(), factory(*arguments, channel_order="channels_first"))
    after = first(env, factory(*arguments), jw.channels_first())
    assert before[0] == after[0] and (before[1] == after[1]).all()


def test_crop():
    assert run(jw.crop(1, 2, 1, 2), np.arange(12, dtype="uint8").reshape(3, 4)).tolist() == [[6, 7]]
    with pytest.raises(ValueError, match="outside an image of 3 by 4"):
        run(jw.crop(1, 2, 1, 3), np.zeros((3, 4)))


GRID = np.arange(25, dtype="uint8").reshape(5, 5)


def corners(stage):
    """The top left values of two like images, in 400 envs over two episodes of two steps."""
    steps = play(
        jw.pipe(showing({"a": GRID, "b": GRID}), stage, jw.time_limit(2), jw.vectorize(400)), 2
    )
    return (np.array([step.observation[name][:, 0, 0] for step in steps]) for name in "ab")


def test_a_random_crop_lasts_an_episode_and_reaches_every_offset():
    a, b = corners(jw.random_crop(0.6))
    assert set(a[0]) == set(GRID[:3, :3].ravel()) and (a == b).all()
    assert (a[0] == a[1]).all() and (a[1] != a[2]).any()
    a, b = corners(jw.random_crop(0.6, shared=False))
    assert (a != b).any()


def test_one_random_flip_serves_all_fields_for_an_episode():
    a, b = corners(jw.random_flip(0.5, 0.2))
    assert (a == b).all() and (a[0] == a[1]).all() and (a[1] != a[2]).any()
    assert [(a[0] >= 20).mean(), (a[0] % 5 == 4).mean()] == pytest.approx([0.5, 0.2], abs=0.08)


LARGEST = np.finfo("float32").max


@pytest.mark.parametrize("size", [(7, 4), (3, 2), (9, 9), (1, 1), (2, 7)])
def test_the_largest_floats_average_to_what_small_ones_do(size):
    signs = np.float32([[1, -1, 1, -1, 1], [1, 1, 1, -1, 0]] * 3)
    for image in signs, np.ones((7, 10), "float32"), -np.ones((6, 3), "float32"):
        expected = cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA)
        assert_same(run(jw.resize(*size), LARGEST * image) / np.float64(LARGEST), expected, 1e-6)


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_equal_and_opposite_floats_cancel_exactly(turn):
    image = turn(np.float32([[1, -1, 0]] * 3) * LARGEST)
    assert run(jw.resize(1, 1), image) == 0


@pytest.mark.parametrize("shape", [(2, 3), (2, 2), (4, 1)])
def test_the_largest_floats_do_not_overflow_on_the_way_to_a_smaller_average(shape):
    image = np.full(shape, LARGEST)
    image[-1, -1] = 0
    assert run(jw.resize(1, 1), image).item() == pytest.approx(image.astype(float).mean())


def test_gray_of_the_largest_floats_is_finite():
    gray = run(jw.grayscale(), np.full((1, 1, 3), LARGEST))
    assert gray.item() == pytest.approx(float(LARGEST))


CAMERA = {"rgb": Box(shape=(32, 24, 3), dtype="uint8"), "depth": Box(shape=(32, 24))}


@pytest.mark.parametrize("stage", [jw.resize(2, 2), jw.crop(0, 0, 2, 2), jw.random_crop(0.09)])
def test_a_matrix_is_not_taken_for_an_image(stage):
    def shapes(observation):
        outer = stage.spec_fn(jw.Spec(observation, Box())).observation
        return {name: leaf.shape for name, leaf in outer.items()}

    joints = {"joints": Box(shape=(7, 3))}
    assert shapes(CAMERA | joints) == {"rgb": (2, 2, 3), "depth": (2, 2), "joints": (7, 3)}
    with pytest.raises(ValueError, match=r"cannot tell whether 'units'.*fields="):
        shapes(CAMERA | {"units": Box(shape=(20, 7))})
    with pytest.raises(ValueError, match="as an image has"):
        shapes(joints)


def test_max_pool_spares_a_matrix_beside_an_image():
    env = Script(lambda t: {"image": jnp.full((5, 5), -t), "joints": jnp.full((7, 3), -t)})
    seen = play(jw.pipe(env, jw.frame_skip(2, max_pool=True)), 1)[1].observation
    assert (seen["image"][0, 0], seen["joints"][0, 0]) == (-1, -2)


def test_a_resize_has_the_gradient_of_an_average():
    spec = jw.Spec(Box(shape=(3, 6)), Box())
    gradient = jax.grad(lambda x: jw.apply(jw.resize(1, 2), spec, x).sum())(jnp.ones((3, 6)))
    assert_same(gradient, np.full((3, 6), 1 / 9), 1e-6)
