from collections import namedtuple

import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from jaxwrap import Box, Discrete
from tests.support import Script, first, play, received, showing

Pose = namedtuple("Pose", "z y x")
NESTED = showing({"pose": Pose(1.0, 2.0, 3.0), "j": [4.0, 5.0]})


def flat(*stages):
    return {
        path: value.tolist() for path, value in first(NESTED, *stages, jw.flatten_keys())[1].items()
    }


def test_select_keeps_paths_and_order():
    assert list(flat(jw.select(["pose/x", "pose/z", "j/1"])).items()) == [
        ("j/1", 5),
        ("pose/z", 1),
        ("pose/x", 3),
    ]
    assert first(NESTED, jw.select("pose"))[1] == {"pose": Pose(1, 2, 3)}


def test_rename_moves_all_at_once():
    assert first(NESTED, jw.rename({"pose": "j", "j": "pose"}))[1] == {
        "j": Pose(1, 2, 3),
        "pose": [4, 5],
    }
    assert flat(jw.rename({"pose.y": "new/y"}), jw.select("new")) == {"new/y": 2}
    with pytest.raises(ValueError, match="exists already"):
        flat(jw.rename({"pose": "j"}))


def test_paths_still_work_after_flatten_keys():
    assert flat(jw.flatten_keys(), jw.rename({"pose/x": "x"}), jw.select(["x", "j"])) == {
        "j/0": 4,
        "j/1": 5,
        "x": 3,
    }


def test_a_copy_keeps_the_raw_value_beside_the_clipped_one():
    stages = (
        jw.copy_field("j", "low"),
        jw.clip_observation(high=4.5, fields="low"),
        jw.select(["j", "low"]),
    )
    assert flat(*stages) == {"j/0": 4, "j/1": 5, "low/0": 4, "low/1": 4.5}


def test_flatten_observation():
    assert first(NESTED, jw.flatten_observation())[1].tolist() == [4, 5, 1, 2, 3]
    assert flat(jw.flatten_observation(fields="pose")) == {"j/0": 4, "j/1": 5, "vector": [1, 2, 3]}


def test_flatten_action():
    discrete = {"a": Discrete(2, start=3), "b": Discrete([4, 5], dtype="uint8")}
    assert jw.pipe(Script(action=discrete), jw.flatten_action()).spec.action == Discrete(
        [2, 4, 5], start=[3, 0, 0]
    )
    got = received(discrete, jw.flatten_action(), [4, 1, 2])
    assert (got["a"], got["b"].tolist()) == (4, [1, 2])
    got = received({"a": Discrete(2), "x": Box()}, jw.flatten_action(), [0.1, 0.9, 7])
    assert (got["a"], got["x"]) == (1, 7)


class Team(Script):
    """As many agents as `size`, in an env that ends when its action is 1."""

    def __init__(self, size):
        super().__init__(reward=lambda t: jnp.ones(size))

    def step(self, key, t, action, params=None):
        t, step = super().step(key, t, action)
        return t, step.replace(terminated=action == 1)


@pytest.mark.parametrize("agents", [2, 3])
def test_expand_done_gives_each_agent_its_envs_flag(agents):
    start, step = play(jw.pipe(Team(agents), jw.vectorize(2), jw.expand_done()), [[1, 0]])
    assert (
        step.info["done"].tolist()
        == step.info["terminated"].tolist()
        == [[True] * agents, [False] * agents]
    )
    assert start.info["truncated"].tolist() == [[False] * agents] * 2 and step.done.shape == (2,)


def test_expand_done_follows_the_structure_of_the_reward():
    env = jw.pipe(Script(reward=lambda t: {"a": t, "b": jnp.ones(2)}, end=1), jw.expand_done())
    done = play(env, 1)[1].info["done"]
    assert (done["a"].tolist(), done["b"].tolist()) == (True, [True, True])


def test_expand_as_broadcasts_to_the_right():
    env = showing(
        {"row": np.float32([1, 2]), "grid": np.zeros((2, 2), "float32")},
        {"row": Box(0, [1, 2]), "grid": Box(shape=(2, 2))},
    )
    space, value = first(env, jw.expand_as("observation/row", "observation/grid"))
    assert value["row"].tolist() == space["row"].high.tolist() == [[1, 1], [2, 2]]
    step = play(jw.pipe(env, jw.expand_as("reward", "observation/row", into="info/r")), 1)[1]
    assert step.info["r"].tolist() == [1, 1] and step.reward == 1
    with pytest.raises(ValueError, match="not the start of the shape"):
        jw.pipe(env, jw.expand_as("observation/grid", "observation/row"))


def test_expand_like_the_action():
    env = Script(action={"a": Box(shape=(2, 3)), "b": Discrete(2)}, end=1)
    done = play(jw.pipe(env, jw.expand_as("done", like="action")), 1)[1].info["done"]
    assert (done["a"].tolist(), done["b"].tolist()) == ([[True] * 3] * 2, True)
