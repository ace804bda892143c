import io
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from PIL import Image, ImageSequence

import jaxwrap as jw
from jaxwrap.display.frames import as_rgb
from tests.support import KEY, Script, assert_same

ARM = jw.pipe(jw.make("PlanarArm", camera=16), jw.time_limit(4), jw.vectorize(2))


def record(env):
    return jw.rollout(env, None, KEY, *env.reset(KEY), 9)[1]


def test_text_marks_what_each_stage_changed():
    text = repr(jw.pipe(ARM, jw.grayscale(), jw.select(["camera", "joints"])))
    marked = [" ".join(line.split()) for line in text.splitlines() if line.startswith("  *")]
    assert marked == [
        "* observation/camera uint8[16, 16, 1] in [0, 255]",
        "* observation/goal removed",
    ]


def test_wide_trees_and_long_bounds_are_summarised():
    lines = repr(
        jw.describe({f"x{i}": jw.Box(0, np.arange(1, 500)) for i in range(300)})
    ).splitlines()
    assert len(lines) == 12 and "1..499" in lines[0] and "289 more" in lines[-1]


def test_html_has_a_row_for_each_stage_and_keeps_names_as_text():
    name = '<img src=x onerror="a()">&'
    env = jw.pipe(Script(lambda t: {name: t}), jw.select(name), jw.frame_stack(2))
    for subject, rows in (env, 3), (env.spec, 1), (jw.describe(env.spec.observation), 1):
        page = ElementTree.fromstring(f"<p>{subject._repr_html_()}</p>")
        assert len(page.findall(".//tbody/tr")) == rows and page.find(".//img") is None
        assert name in [span.text for span in page.iter("span")]


def test_every_stage_shows_the_same_env(tmp_path):
    figure = jw.plot_stages(jw.pipe(ARM, jw.channels_first()))
    first, *later = (image.get_array() for axes in figure.axes for image in axes.images)
    assert_same([np.asarray(x) for x in later], [np.asarray(first)] * 3)
    figure.savefig(tmp_path / "stages.png")


def test_a_trajectory_plot_shows_the_chosen_data_and_the_ends():
    trajectory = record(ARM)
    top = jw.plot_trajectory(trajectory, "joints/velocity[1]", env=1).axes[0]
    line, *ends = top.lines
    assert_same(line.get_ydata(), trajectory.observation["joints"]["velocity"][:, 1, 1])
    assert [end.get_xdata()[0] for end in ends] == [3.5, 7.5]


def test_a_gif_holds_the_frames():
    trajectory = record(ARM)
    *_, last = (
        np.asarray(f.convert("RGB"))
        for f in ImageSequence.Iterator(Image.open(io.BytesIO(jw.gif(trajectory).data)))
    )
    assert_same(last, trajectory.observation["camera"][-1, 0])


@pytest.mark.parametrize(
    ("shape", "width"), [((8, 9), 9), ((3, 8, 9), 9), ((4, 8, 9, 3), 36), ((8, 9, 4), 36)]
)
def test_stacks_are_laid_side_by_side(shape, width):
    assert as_rgb(np.zeros(shape), 0, 1).shape == (8, width, 3)
