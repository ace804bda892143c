import chex
import flashbax
import jax
import numpy as np
import pytest

import jaxwrap as jw

STEPS, ENVS = 12, 4

pytestmark = pytest.mark.usefixtures("default_config")


def collect(key, keep=None):
    """A nested trajectory with images and episode ends, whose extras say where each row was."""
    arm = jw.make("PlanarArm", camera=8)
    env = jw.pipe(arm, jw.time_limit(5), jw.record_episodes(), jw.vectorize(ENVS))
    _, steps = jw.rollout(env, None, key, *env.reset(key), STEPS, keep=keep)
    return steps.replace(extras=tuple(np.indices((STEPS, ENVS), np.int32)))


def assert_drawn_from(steps, sample):
    expected = jax.tree.map(lambda x: x[sample.extras], steps)
    chex.assert_trees_all_equal(sample, expected, strict=True)


@pytest.mark.parametrize("keep", [None, ("observation", "action", "done", "next_observation")])
def test_transitions_go_into_an_item_buffer(key, keep):
    steps = collect(key, keep)
    buffer = flashbax.make_item_buffer(64, 1, 32, add_sequences=True, add_batches=True)
    state = jax.jit(buffer.add)(buffer.init(jax.tree.map(lambda x: x[0, 0], steps)), steps)
    sample = jax.jit(buffer.sample)(state, key).experience
    assert sample.done.any() and sample.observation["camera"].dtype == np.uint8
    assert_drawn_from(steps, sample)


def test_sequences_go_into_a_trajectory_buffer(key):
    steps = collect(key)
    buffer = flashbax.make_trajectory_buffer(ENVS, 16, 4, 1, 4, max_length_time_axis=32)
    state = buffer.init(jax.tree.map(lambda x: x[0, 0], steps))
    state = jax.jit(buffer.add)(state, jax.tree.map(lambda x: x.swapaxes(0, 1), steps))
    sample = jax.jit(buffer.sample)(state, key).experience
    assert_drawn_from(steps, sample)
    # The goal moves only at a reset, which `next_observation` never shows.
    moved = (sample.next_observation["goal"][:, :-1] != sample.observation["goal"][:, 1:]).any(-1)
    assert moved.any()
    np.testing.assert_array_equal(moved, sample.done[:, :-1])
