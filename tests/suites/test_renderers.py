"""Each suite's frames, beside pictures that the suite or Gymnasium makes in another way."""

import os
import subprocess
import sys

import gymnasium
import jax
import jaxmarl
import matplotlib.pyplot as plt
import navix
import numpy as np
import pytest

import jaxwrap as jw
from tests.suites.support import QUICKLY, default_config  # noqa: F401


def start(env, seed=0):
    state, step = jax.jit(env.reset, compiler_options=QUICKLY)(jax.random.key(seed))
    return env.unwrap(state), step.observation


def test_classic_control_is_drawn_by_gymnasium(capfd):
    env, twin = jw.make("CartPole-v1"), gymnasium.make("CartPole-v1", render_mode="rgb_array")
    state = start(env)[0].replace(x=1.0, theta=0.2)
    frame, longer = jw.render(env, state), jw.render(env, state, params={"length": 1.0})
    assert "ALSA" not in capfd.readouterr().err
    twin.reset()
    twin.unwrapped.state = np.array([1.0, 0, np.float32(0.2), 0])
    np.testing.assert_array_equal(frame, twin.render())
    twin.close()
    assert (longer < 255).sum() > (frame < 255).sum()


def test_minatar_has_a_colour_in_each_cell_that_holds_something():
    env = jw.make("Breakout-MinAtar")
    state, observation = start(env)
    frame = jw.render(env, state, scale=2)
    np.testing.assert_array_equal(frame[::2, 1::2].any(-1), observation.any(-1))


def test_navix_is_drawn_as_its_pixel_observation():
    env = jw.make("navix/Navix-Empty-5x5-v0", observation_fn=navix.observations.rgb)
    state, observation = start(env)
    np.testing.assert_array_equal(jw.render(env, state), observation)


def test_craftax_is_drawn_as_its_pixel_observation():
    env = jw.make("craftax/Craftax-Classic-Pixels-v1")
    state, observation = start(env)
    np.testing.assert_allclose(
        jw.render(env, state, block_pixel_size=7), 255 * observation, atol=1.01
    )


@pytest.mark.parametrize(
    "name",
    [
        "PointRobot-misc",
        "jumanji/Snake-v1",
        "jaxmarl/MPE_simple_v3",
        "jaxmarl/HeuristicEnemySMAX",
        "pgx/2048",
        "xminigrid/MiniGrid-EmptyRandom-5x5",
    ],
)
def test_frames_follow_the_state_and_leave_no_figure(name):
    env, mine = jw.make(name), plt.figure()
    open_figures = plt.get_fignums()
    reset = jax.jit(lambda seed: env.reset(jax.random.key(seed))[0], compiler_options=QUICKLY)
    first, other, again = jw.render(env, [reset(0), reset(2), reset(0)])
    assert (first == again).all() and (first != other).any()
    assert plt.get_fignums() == open_figures and not mine.axes
    plt.close(mine)


def test_an_env_with_no_picture_says_so():
    for env in jw.make("DeepSea-bsuite"), jw.from_jaxmarl(jaxmarl.make("switch_riddle")):
        with pytest.raises(NotImplementedError, match=r"draws no picture of .* jw\.Wrapper"):
            jw.render(env, None)


MUJOCO = """
import jax, numpy as np, jaxwrap as jw
from brax.io import image
from mujoco_playground import registry

def filled(x):
    return jax.random.key(0) if jw.spaces.sampling.is_key(x) else np.full(x.shape, 0.2, x.dtype)

def drawn(env):
    state = jax.eval_shape(env.reset, jax.random.key(0))[0]
    state = env.unwrap(jax.tree.map(filled, state))
    return state, jw.render(env, state, height=48, width=64)

env = jw.make("brax/inverted_pendulum", backend="spring")
state, ours = drawn(env)
theirs = image.render_array(env.default_params, state.pipeline_state, 48, 64)
assert ours.any() and (ours == theirs).all()

own = registry.load("PendulumSwingup", config_overrides={"impl": "jax"})
state, ours = drawn(jw.from_playground(own))
assert ours.any() and (ours == own.render(state, 48, 64)).all()
"""


def test_brax_and_playground_are_drawn_by_mujoco():
    """In a process of its own, since MuJoCo chooses how to draw when it is imported."""
    settings = os.environ | {"MUJOCO_GL": "egl", "JAX_NUMPY_RANK_PROMOTION": "allow"}
    result = subprocess.run([sys.executable, "-c", MUJOCO], env=settings, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
