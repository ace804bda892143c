import io
import xml.etree.ElementTree as ElementTree

import jax
import numpy as np
import pytest
from PIL import Image, ImageSequence

import jaxwrap as jw
from jaxwrap.plot.frames import as_rgb
from tests.support import KEY, Script, assert_same

ARM = jw.pipe(jw.make("PlanarArm", camera=16), jw.time_limit(4), jw.vectorize(2))


def record(env):
    return jw.rollout(env, None, KEY, *env.reset(KEY), 9)[1]


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        (jw.grayscale(), ["observation/camera uint8[16, 16, 1] in [0, 255]"]),
        (jw.select(["camera", "joints"]), ["observation/goal removed"]),
        (jw.clip_reward(-0.5, 0.5), ["reward float32[] in [-0.5, 0.5]"]),
        (jw.sticky_action(0.5), []),
    ],
)
def test_a_stage_shows_only_what_it_changed(stage, expected):
    env = jw.pipe(ARM, stage)
    title, *lines = repr(env).removeprefix(repr(ARM) + "\n").splitlines()
    assert title == repr(stage) and [" ".join(line.split()) for line in lines] == expected
    page = ElementTree.fromstring(f"<p>{env._repr_html_()}</p>")
    assert len(page.findall(".//tbody/tr")[-1].findall(".//div")) == len(expected)


def test_a_moved_field_is_told_from_a_copied_one():
    assert "goal removed" in " ".join(repr(jw.pipe(ARM, jw.rename({"goal": "x"}))).split())
    for stage in jw.copy_field("goal", "x"), jw.flatten_observation():
        assert "removed" not in repr(jw.pipe(ARM, stage))


def test_wide_trees_and_long_bounds_are_summarised():
    space = {f"x{i}": jw.Box(0, np.arange(1, 500)) for i in range(300)}
    lines = repr(jw.describe(space)).splitlines()
    assert len(lines) == 12 and "1..499" in lines[0] and "289 more" in lines[-1]


def test_html_has_a_row_for_each_stage_and_keeps_names_as_text():
    name = '<img src=x onerror="a()">&'
    env = jw.pipe(Script(lambda t: {name: t}), jw.select(name), jw.frame_stack(2))
    for subject, rows in (env, 3), (env.spec, 1), (jw.describe(env.spec.observation), 1):
        page = ElementTree.fromstring(f"<p>{subject._repr_html_()}</p>")
        assert len(page.findall(".//tbody/tr")) == rows and page.find(".//img") is None
        assert name in [bold.text.strip().removeprefix("observation/") for bold in page.iter("b")]


def test_a_bare_leaf_and_a_bare_env_are_described():
    page = ElementTree.fromstring(f"<p>{jw.describe(jw.Discrete(3, start=1))._repr_html_()}</p>")
    assert "".join(page.find(".//table").itertext()) == "int32[] one of 3 from 1"
    env = Script(lambda t: t)
    assert repr(jw.describe(env)) == repr(jw.pipe(env))


@pytest.mark.parametrize("num_steps", [0, 6])
def test_every_stage_shows_the_same_env_at_the_same_step(num_steps):
    env = jw.checked(jw.pipe(ARM, jw.scale_action(2), jw.channels_first()))
    figure = jw.plot_stages(env, jax.random.PRNGKey(1), fields="camera", num_steps=num_steps)
    first, *later = (np.asarray(axes.images[0].get_array()) for axes in figure.axes)
    assert_same(later, [first] * 4)


def test_vectors_are_drawn_stage_by_stage_with_frozen_statistics():
    env = jw.pipe(jw.make("Pendulum-v1"), jw.scale_observation(2), jw.vectorize(4))
    env = jw.freeze(jw.pipe(env, jw.normalize_observation()))
    statistics = jw.statistics(jw.pipe(env.parent, jw.normalize_observation()).reset(KEY)[0])
    figure = jw.plot_stages(env, num_steps=2, statistics=statistics)
    raw, halved, _, normalised = (axes.lines[0].get_ydata() for axes in figure.axes)
    moments = statistics["normalize_observation"]["observation"]
    np.testing.assert_allclose(halved, raw / 2)
    np.testing.assert_array_equal(np.sign(normalised), np.sign(halved - moments.mean))
    assert [bar.get_height() for bar in figure.axes[1].patches] == [1, 1, 8]


def test_a_stage_that_lacks_the_fields_shows_what_it_has():
    env = jw.pipe(jw.make("PlanarArm", camera=None), jw.flatten_observation())
    labels = [axes.get_xlabel() for axes in jw.plot_stages(env, fields="goal").axes]
    assert labels == ["goal float32[2]", "float32[6]"]


def test_names_in_figures_are_not_read_as_tex():
    name = "$_^$"
    env = jw.pipe(Script(lambda t: {name: t}), jw.select(name))
    for figure in jw.plot_stages(env), jw.plot_trajectory(record(env)):
        figure.savefig(io.BytesIO())


def test_a_trajectory_plot_shows_the_chosen_data_and_the_ends():
    trajectory = record(ARM)
    top = jw.plot_trajectory(trajectory, "joints/velocity[1]", env=1).axes[0]
    line, *ends = top.lines
    assert_same(line.get_ydata(), trajectory.observation["joints"]["velocity"][:, 1, 1])
    assert [end.get_xdata()[0] for end in ends] == [3.5, 7.5]


def test_a_gif_holds_the_frames():
    trajectory = record(ARM)
    animation = Image.open(io.BytesIO(jw.gif(trajectory).data))
    *_, last = (np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(animation))
    assert_same(last, trajectory.observation["camera"][-1, 0])


def test_a_gif_shows_several_fields_side_by_side():
    dark, light = np.full((2, 8, 6), 10, np.uint8), np.full((2, 5, 7), 250, np.uint8)
    trajectory = jw.Trajectory({"a": dark, "b": light}, done=np.zeros(2, bool))
    frame = np.asarray(Image.open(io.BytesIO(jw.gif(trajectory, ["a", "b"]).data)).convert("L"))
    assert_same((frame[:, :6], frame[:5, -7:]), (dark[0], light[0]))


def test_numpy_data_is_drawn(tmp_path):
    observation = {"depth": np.linspace(2, 3, 192).reshape(3, 8, 8), "x": np.ones((3, 20))}
    trajectory = jw.Trajectory(observation, done=np.zeros(3, bool))
    (axes,) = jw.plot_trajectory(trajectory).axes
    assert axes.get_legend().get_title().get_text() == "first 8 of 20"
    assert len(jw.plot_trajectory(trajectory, "depth[0, :2]").axes[0].lines) == 2
    jw.gif(trajectory).save(tmp_path / "depth.gif")
    with Image.open(tmp_path / "depth.gif") as animation:
        assert animation.n_frames == 3


@pytest.mark.parametrize(
    ("shape", "tiles"),
    [((8, 9), 1), ((3, 8, 9), 1), ((4, 8, 9, 3), 4), ((8, 9, 4), 4), ((3, 8, 9, 1), 3)],
)
def test_stacks_are_laid_side_by_side_with_a_gap(shape, tiles):
    assert as_rgb(np.zeros(shape), 0, 1).shape == (8, 10 * tiles - 1, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: jw.describe(t.observation), "spaces.infer"),
        (lambda t: jw.plot_stages(ARM, fields="camra"), "nearest are .'camera'"),
        (lambda t: jw.plot_stages(ARM, 0), "PRNG key"),
        (lambda t: jw.plot_trajectory((None, t)), "needs a Trajectory"),
        (lambda t: jw.plot_trajectory(t, env=2), "choose one below 2"),
        (lambda t: jw.plot_trajectory(t.replace(done=None)), "keep"),
        (lambda t: jw.plot_trajectory(jw.Trajectory(done=t.done)), "nothing to draw"),
        (lambda t: jw.plot_trajectory(jax.tree.map(lambda x: x[None], t)), "pick one seed"),
        (lambda t: jw.gif(jax.tree.map(lambda x: x[:0], t)), "no steps"),
        (lambda t: jw.gif(t.replace(observation=None)), "keep"),
        (lambda t: jw.gif(t, "goal"), "as an image has"),
        (lambda t: jw.gif(t, fps=0), "fps must be"),
    ],
)
def test_bad_input_is_refused_with_a_remedy(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(record(ARM))


def test_stages_with_no_env_are_drawn_on_an_observation_or_a_spec():
    image = np.arange(8 * 6 * 3, dtype="uint8").reshape(8, 6, 3)
    stages = [jw.crop(0, 0, 5, 5), jw.normalize_observation()]
    figure = jw.plot_stages(stages, observation=image)
    assert [axes.get_title().split("(")[0] for axes in figure.axes] == [
        "observation",
        "crop",
        "vectorize",
        "normalize_observation",
    ]
    np.testing.assert_array_equal(figure.axes[1].images[0].get_array(), image[:5, :5])
    assert len(jw.plot_stages(jw.frame_stack(), spec=jw.Spec(jw.Box(), jw.Box())).axes) == 2
    with pytest.raises(ValueError, match="need spec="):
        jw.plot_stages(stages)
