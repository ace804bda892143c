"""`render`, and the GIFs and tables of what a rollout kept."""

import io

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxwrap as jw
from jaxwrap.run import rendering


class Dot(jw.Env):
    spec = jw.Spec(jw.Box(0, 3, dtype=int), jw.Discrete(1))

    def reset(self, key, params=None):
        return {"x": 0, "key": key}, jw.TimeStep(0)

    def step(self, key, state, action, params=None):
        return state | {"x": state["x"] + 1}, jw.TimeStep(state["x"] + 1)

    def render(self, state, shade=255):
        return jnp.zeros((2, 4), jnp.uint8).at[:, state["x"]].set(shade)


class Blind(Dot):
    render = jw.Env.render


@pytest.fixture(scope="module")
def arm():
    env = jw.pipe(jw.make("PlanarArm", camera=(24, 32)), jw.time_limit(3), jw.vectorize(2))
    key = jax.random.key(0)
    return env, jw.rollout(env, None, key, *env.reset(key), 5, keep=jw.run.trajectory.FIELDS)[1]


def test_the_arm_is_drawn_as_its_camera_sees_it(arm):
    env, trajectory = arm
    frames = jw.render(env, trajectory.state, height=24, width=32)
    assert isinstance(frames, np.ndarray) and frames.dtype == np.uint8
    np.testing.assert_array_equal(frames, trajectory.observation["camera"])


def test_states_come_as_one_a_list_a_stack_or_a_trajectory(key):
    env = jw.pipe(Dot(), jw.frame_stack(2))
    first, step = env.reset(key)
    (last, *_), trajectory = jw.rollout(env, None, key, first, step, 3, keep="state")
    frames = jw.render(env, trajectory.state, shade=9)
    np.testing.assert_array_equal(frames[:, 0, :, 1], 9 * np.eye(3, 4))
    np.testing.assert_array_equal(jw.render(env, trajectory, shade=9), frames)
    np.testing.assert_array_equal(jw.render(Dot(), env.unwrap(first), shade=9), frames[0])
    assert jw.render(env, [first, env.unwrap(last)])[:, 0, :, 0].argmax(1).tolist() == [0, 3]
    assert env.render(last)[0].argmax() == 3


def test_a_wrapper_may_draw_or_draw_over(key):
    class Inverted(jw.Wrapper):
        def render(self, state):
            return 255 - self.env.render(state)

    class Grey(jw.Wrapper):
        def render(self, state):
            return np.full((1, 1, 4), 7, np.uint8)

    def opaque(inner):
        return type(
            "Opaque", (jw.Env,), {k: getattr(inner, k) for k in ("spec", "reset", "step")}
        )()

    state = Dot().reset(key)[0]
    inverted = jw.pipe(Dot(), Inverted, jw.time_limit(2), jw.vectorize(2))
    assert jw.render(inverted, state)[0, :, 0].tolist() == [0, 255, 255, 255]
    assert jw.render(jw.pipe(Blind(), Grey), state).tolist() == [[[7, 7, 7]]]
    assert jw.render(jw.pipe(Dot(), opaque), state)[0, :, 0].tolist() == [255, 0, 0, 0]


def test_what_cannot_be_drawn_is_refused(arm, key, monkeypatch):
    env, trajectory = arm
    with pytest.raises(NotImplementedError, match=r"Blind has no renderer. Define render"):
        jw.render(Blind(), Dot().reset(key)[0])
    with pytest.raises(ValueError, match="render: these are not states of"):
        jw.render(env, trajectory.observation)
    with pytest.raises(ValueError, match='add "state" to rollout'):
        jw.render(env, trajectory.replace(state=None))
    with pytest.raises(ValueError, match="no states"):
        jw.render(env, jax.tree.map(lambda x: x[:0], trajectory.state))
    with pytest.raises(ValueError, match="one uint8 image"):
        jw.render(
            type("Floats", (Dot,), {"render": lambda *_: np.ones((2, 2))})(), Dot().reset(key)[0]
        )
    monkeypatch.setattr(rendering, "MOST_BYTES", 10**6)
    with pytest.raises(ValueError, match=r"10 frames would take .* pick one env"):
        jw.render(env, trajectory.state)


def test_a_gif_takes_frames(arm):
    env, trajectory = arm
    frames = jw.render(env, trajectory.state, height=24, width=32)
    expected = jw.gif(trajectory, env=1)
    assert jw.gif(frames, env=1) == jw.gif(frames[:, 1]) == jw.gif(list(frames[:, 1])) == expected
    np.testing.assert_array_equal(
        Image.open(io.BytesIO(expected.data)).convert("RGB"), frames[0, 1]
    )
    with pytest.raises(ValueError, match=r"frames have shape .* not \(24, 32, 3\)"):
        jw.gif(frames[0, 0])


def test_gymnasium_gets_render(arm):
    single = gymnasium.wrappers.RenderCollection(jw.to_gymnasium(Dot()))
    single.reset(seed=0)
    single.step(0)
    assert [frame[0, :, 0].argmax() for frame in single.render()] == [0, 1]
    batch = jw.to_gymnasium(arm[0])
    with pytest.raises(gymnasium.error.ResetNeeded):
        batch.render()
    batch.reset(seed=0)
    assert [frame.shape for frame in batch.render()] == [(256, 256, 3)] * 2
    assert jw.to_gymnasium(Blind()).render_mode is None


def test_a_trajectory_prints_as_a_short_table():
    trajectory = jw.Trajectory(
        observation={"x": np.arange(6.0).reshape(3, 2), "bad": jnp.full(3, jnp.nan, "bfloat16")},
        done=np.array([True, False, True]),
        extras=jax.random.split(jax.random.key(0), 3),
        info={f"n{i}": np.arange(3, dtype=np.uint8) for i in range(9)},
    )
    assert str(trajectory).splitlines() == [
        "Trajectory",
        "    observation/bad  bfloat16[3]    has NaN",
        "    observation/x    float64[3, 2]  0 to 5",
        "    done             bool[3]        2 true",
        *(f"    info/n{i}          uint8[3]       0 to 2" for i in range(4)),
        "    info/…           5 more",
        "    extras           key<fry>[3]",
    ]
    assert "<b>done" in trajectory._repr_html_()
    assert "bool[3]" in repr(jax.eval_shape(lambda x: x, trajectory))
    traced = []
    jax.eval_shape(lambda x: traced.append(repr(x)), trajectory)
    assert "bool[3]\n" in traced[0]
    assert repr(jw.Trajectory()) == "Trajectory"
