from collections import OrderedDict

import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from jaxwrap import Box, Discrete
from tests.support import KEY, Script, assert_same, play


def legal(t):
    """Agent a may only play `t % 3`, and agent b only the action after it."""
    return {"a": jnp.arange(3) == t % 3, "b": jnp.arange(3) == (t + 1) % 3}


def team(order="ab"):
    env = Script(
        lambda t: {"legal": legal(t), "x": jnp.full(2, t, "float32")},
        action=OrderedDict((name, Discrete(3)) for name in order),
    )
    env.spec = env.spec.replace(action_mask="legal")
    return env


KEPT = {
    "rename": ([jw.rename({"legal": "rules/now"})], "rules/now"),
    "swap": ([jw.rename({"legal": "x", "x": "legal"})], "x"),
    "copy": ([jw.copy_field("legal", "copy")], "legal"),
    "flatten_keys": ([jw.flatten_keys()], "legal"),
    "select": ([jw.select("legal")], "legal"),
    "flatten_observation": ([jw.flatten_observation(fields="x")], "legal"),
    "fields added": ([jw.last_action(), jw.time_aware()], "legal"),
    "flatten_action": ([jw.flatten_action()], "legal"),
    "stacks": ([jw.frame_stack(2), jw.frame_stack(3), jw.rename({"legal": "m"})], "m[-1][-1]"),
    "stack of others": ([jw.frame_stack(2, fields="x")], "legal"),
    "delay": ([jw.delay_observation(2)], "legal"),
    "noise": ([jw.add_noise(1), jw.scale_observation(2)], "legal"),
    "expand": ([jw.expand_as("reward", "observation/x", "observation/r")], "legal"),
    "map": ([jw.map_observation(lambda seen: {"m": seen["legal"], "y": -seen["x"]})], "m"),
}


@pytest.mark.parametrize("name", KEPT)
def test_a_mask_that_survives_still_gives_legal_actions(name):
    stages, mask = KEPT[name]
    env = jw.pipe(team(), *stages)
    assert env.spec.action_mask == mask
    state, step = env.reset(KEY)
    for t in range(3):
        state, step = env.step(KEY, state, env.sample_action(KEY, step.observation))
        assert dict(step.info["action"]) == {"a": t, "b": (t + 1) % 3}


@pytest.mark.parametrize(
    "stage",
    [
        jw.select("x"),
        jw.flatten_observation(),
        jw.rename({"legal/a": "legal/b", "legal/b": "legal/a"}),
        jw.frame_stack(2, axis=-1),
        jw.frame_stack(2, fields="legal/a"),
        jw.delay_observation(1, fields="legal"),
        jw.map_observation(jnp.logical_not, fields="legal"),
        jw.map_observation(lambda seen: {"legal": {k: ~v for k, v in seen["legal"].items()}}),
        jw.map_action(lambda a: {"a": a["b"], "b": a["a"]}, {"a": Discrete(3), "b": Discrete(3)}),
    ],
    ids=repr,
)
def test_a_mask_that_no_longer_tells_the_truth_is_forgotten(stage):
    assert jw.pipe(team(), stage).spec.action_mask is None


def test_a_flat_action_forgets_masks_in_another_order():
    assert jw.pipe(team("ba"), jw.flatten_action()).spec.action_mask is None


def test_a_delay_leaves_the_mask_current_and_keeps_its_slot():
    masked, plain = team(), team()
    plain.spec = plain.spec.replace(action_mask=None)
    masked, plain = (jw.pipe(env, jw.delay_observation(1)) for env in (masked, plain))
    seen = play(masked, 2)[2].observation
    assert_same(seen, {"legal": legal(2), "x": np.ones(2)})
    assert_same(masked.reset(KEY)[0], plain.reset(KEY)[0])
    named = jw.pipe(team(), jw.delay_observation(1, fields="legal"))
    assert_same(play(named, 2)[2].observation["legal"], legal(1))


def test_image_stages_spare_a_mask_of_the_images_size():
    grid = np.arange(25, dtype="uint8").reshape(5, 5)
    env = Script(lambda t: {"board": grid, "legal": grid == 0}, action=Discrete([5, 5]))
    env.spec = env.spec.replace(action_mask="legal")
    flipped = jw.pipe(env, jw.random_flip(1, 1))
    seen = flipped.reset(KEY)[1].observation
    assert (seen["board"][0, 0], seen["legal"][0, 0]) == (24, True)
    assert flipped.spec.action_mask == "legal"
    assert jw.pipe(env, jw.crop(0, 0, 2, 2)).spec.observation["legal"].shape == (5, 5)
    assert jw.pipe(env, jw.random_flip(fields="legal")).spec.action_mask is None


def test_map_action_keeps_what_is_known_of_clipping():
    spec = jw.pipe(Script(action=Box(0, 1)), jw.clip_action(), jw.map_action(abs, Box())).spec
    assert spec.clips_actions and spec.rejects_nan
