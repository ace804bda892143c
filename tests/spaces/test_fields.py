import numpy as np
import pytest

from jaxwrap import Box, Discrete
from jaxwrap.spaces.fields import FLOATS, resolve

SPACE = {
    "camera": {side: {"rgb": Box(shape=(2, 2, 3), dtype="uint8"), "depth": Box()} for side in "lr"},
    "robot": {"qpos": Box(shape=(5,)), "links": (Box(shape=(4, 2)), Discrete(2))},
    "v1.2": Box(),
}


@pytest.mark.parametrize(
    ("fields", "paths"),
    [
        ("robot/qpos", ["robot/qpos"]),
        ("robot.qpos", ["robot/qpos"]),
        ("v1.2", ["v1.2"]),
        ("robot", ["robot/links/0", "robot/links/1", "robot/qpos"]),
        ("camera/*/rgb", ["camera/l/rgb", "camera/r/rgb"]),
        (("robot", "links", 1), ["robot/links/1"]),
        (["robot/qpos", "camera/l/rgb", "robot.qpos"], ["camera/l/rgb", "robot/qpos"]),
    ],
)
def test_selectors(fields, paths):
    assert [field.path for field in resolve(SPACE, fields)] == paths


@pytest.mark.parametrize(
    ("fields", "block"),
    [
        ("robot/links/0[0:3]", np.s_[0:3]),
        ("robot.links.0[1, :]", np.s_[1]),
        ("robot/links/0[..., -1]", np.s_[:, 1]),
        (("robot", "links", 0, np.s_[::2]), np.s_[::2]),
        (("robot", "links", 0, np.s_[1:, 0]), np.s_[1:, 0]),
        (("robot", "links", 0, 2, 1), np.s_[2, 1]),
        (("robot", "links", 0, [(0, 3), ()]), np.s_[0:3]),
        (("robot", "links", 0, [1, (1, None)]), np.s_[1, 1:]),
        (["robot/links/0[0]", "robot/links/0[1]"], np.s_[:2]),
    ],
)
def test_blocks(fields, block):
    expected = np.zeros((4, 2), bool)
    expected[block] = True
    (field,) = resolve(SPACE, fields, blocks=True)
    np.testing.assert_array_equal(np.broadcast_to(field.mask, (4, 2)), expected)


def test_a_subtree_gives_the_leaves_that_suit():
    assert [field.path for field in resolve(SPACE, "camera/l", FLOATS)] == ["camera/l/depth"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("robot/qpso", "nearest are \\['robot/qpos'"),
        ("camera/l/rgb", "needs a float Box.*camera/l/rgb"),
        ("robot/qpos[7]", r"shape \(5,\)"),
        ("robot/qpos[2:2]", "selects nothing"),
        ("robot/qpos[a]", "cannot read"),
        ("robot[0]", "indexes a container"),
        (("robot", "camera"), "several in a list"),
        ([], "empty"),
    ],
)
def test_bad_selectors_are_explained(fields, message):
    with pytest.raises(ValueError, match=message):
        resolve(SPACE, fields, FLOATS, blocks=True)


def test_a_block_needs_an_element_wise_transform():
    with pytest.raises(ValueError, match="whole arrays"):
        resolve(SPACE, "robot/qpos[0]")
