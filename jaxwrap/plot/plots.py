"""Figures of what each stage shows, and of a trajectory."""

import contextlib
import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import chex
import jax
import numpy as np

from jaxwrap.core import options
from jaxwrap.core.env import Env, Observation
from jaxwrap.core.errors import blame
from jaxwrap.core.spec import Spec
from jaxwrap.pipeline.pipe import StageLike, pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.stand_in import on_spec
from jaxwrap.plot.frames import as_rgb, black_and_white, one_env, space_of_steps
from jaxwrap.plot.taps import observe_stages
from jaxwrap.run.trajectory import Trajectory
from jaxwrap.spaces import Box, Leaf, Space, infer
from jaxwrap.spaces.fields import Field, Fields, resolve
from jaxwrap.spaces.images import IMAGE
from jaxwrap.spaces.sampling import typed_key
from jaxwrap.suites.common import require
from jaxwrap.tree import named_leaves

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_FIELDS, _MOST_LINES, _MOST_DOTS = 6, 8, 64
_LETTERS_PER_INCH = 14
_TEXT: dict[str, Any] = {"size": 8, "parse_math": False}  # a "$" in a name is not TeX
_LEGEND: dict[str, Any] = {
    "loc": "center left",
    "bbox_to_anchor": (1, 0.5),
    "frameon": False,
    "fontsize": 7,
    "title_fontsize": 7,
    "handlelength": 1,
    "labelspacing": 0.2,
}


def plot_stages(
    env: Env | StageLike | Sequence[StageLike],
    key: chex.PRNGKey | None = None,
    *,
    fields: Fields = None,
    num_steps: int = 0,
    statistics: Mapping | None = None,
    spec: Spec | None = None,
    observation: Observation = None,
) -> "Figure":
    """One env's observation as each stage passes it on, after `num_steps` random actions.

    Images are drawn as images, and vectors against their bounds. A stage that lacks `fields`
    shows what it has.

    Args:
        env: A pipeline; or with no env under it, a stage, a chain or a list of stages.
        key: For the env's and the stages' draws.
        fields: What to draw; by default the first few.
        num_steps: How many steps to take first.
        statistics: The running statistics to start from.
        spec: For stages with no env, what they run on.
        observation: For stages with no env, what to show them; by default a sample of `spec`.

    >>> len(jw.plot_stages(jw.pipe(jw.make("Pendulum-v1"), jw.frame_stack(2))).axes)
    2
    """
    with blame("plot_stages"):
        options.whole("num_steps", num_steps, least=0)
        pipeline = pipe(env) if isinstance(env, Env) else _without_env(env, spec, observation)
        titles, lineage = zip(*pipeline.titled_lineage())
        titles = titles if isinstance(env, Env) else ("observation", *titles[1:])
        chosen = _fields_of_each([after.spec.observation for after in lineage], fields)
        key = jax.random.key(0) if key is None else typed_key(key)
        observations = observe_stages(pipeline, key, num_steps, statistics)
    columns = [
        [_Panel(field.path, field.space, leaves[field.position]) for field in own]
        for own, leaves in zip(chosen, map(jax.tree.leaves, observations))
    ]

    rows = [filter(None, row) for row in itertools.zip_longest(*columns)]
    name_widths = [len(title.partition("(")[0]) / _LETTERS_PER_INCH for title in titles]
    widths = [max(least, *(p.width for p in own)) for least, own in zip(name_widths, columns)]
    heights = [max(panel.height for panel in row) for row in rows]
    figure = _figure(sum(widths) + 0.2 * len(widths), sum(heights) + 0.3 * len(heights) + 0.2)
    grid = figure.add_gridspec(len(rows), len(columns), width_ratios=widths, height_ratios=heights)
    for column, (title, panels) in enumerate(zip(titles, columns)):
        for row, panel in enumerate(panels):
            axes = figure.add_subplot(grid[row, column])
            axes.set_title("" if row else _wrapped(title, widths[column]), weight="bold", **_TEXT)
            panel.draw(axes)
    return figure


def plot_trajectory(trajectory: Trajectory, fields: Fields = None, *, env: int = 0) -> "Figure":
    """One env's observation `fields`, actions and reward over time, with episode ends marked.

    Args:
        trajectory: With `done`, and whatever is to be drawn.
        fields: By default the first six that are not images.
        env: Which env of a batch.

    >>> cartpole = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(4))
    >>> _, trajectory = jw.rollout(cartpole, None, key, *cartpole.reset(key), 50)
    >>> [axes.get_ylabel() for axes in jw.plot_trajectory(trajectory).axes]
    ['observation', 'action', 'reward']
    """
    with blame("plot_trajectory"):
        steps = one_env(trajectory, env)
        series = _observed_series(steps.observation, fields)
        for part in {"action": steps.action}, {"reward": steps.reward}:
            series += [(path, values, True) for path, values in named_leaves(part)[:_MOST_FIELDS]]
        if not series:
            raise ValueError('nothing to draw; add "action" or "reward" to rollout\'s keep')

    figure = _figure(8, 0.4 + 0.95 * len(series))
    panels = figure.subplots(len(series), sharex=True, squeeze=False)[:, 0]
    for axes, (name, values, mask) in zip(panels, series):
        _draw_lines(axes, values, mask)
        axes.set_ylabel(name, rotation=0, ha="right", va="center", **_TEXT)
        for end in np.flatnonzero(steps.done):
            axes.axvline(end + 0.5, color="0.4", linewidth=0.8, linestyle=":")
    panels[-1].set_xlabel("step (dotted lines end episodes)", **_TEXT)
    figure.align_ylabels()
    return figure


def _without_env(
    stages: StageLike | Sequence[StageLike], spec: Spec | None, observation: Observation
) -> Pipeline:
    if spec is None and observation is None:
        raise ValueError("stages with no env need spec=, or an observation= to show them")
    spec = Spec(infer(observation), Box()) if spec is None else spec
    return on_spec(spec, stages if isinstance(stages, Sequence) else [stages], observation)


def _figure(width: float, height: float) -> "Figure":
    # Going through pyplot makes a notebook show figures; left open, it would show this one twice.
    pyplot = require("matplotlib.pyplot", "plot")
    figure = pyplot.figure(figsize=(width, height), layout="constrained")
    pyplot.close(figure)
    return figure


def _fields_of_each(spaces: list[Space], fields: Fields) -> list[list[Field]]:
    """`fields` in each space that has them, and the first few fields in the others."""
    first_few = [resolve(space, None)[:_MOST_FIELDS] for space in spaces]
    if fields is None:
        return first_few
    matches = {}
    for index, space in enumerate(spaces):
        with contextlib.suppress(ValueError):
            matches[index] = resolve(space, fields)
    if not matches:
        resolve(spaces[0], fields)  # for its error, which has the near misses
    return [matches.get(index, few) for index, few in enumerate(first_few)]


def _observed_series(observation: Any, fields: Fields) -> list[tuple[str, np.ndarray, Any]]:
    """The name, the values and the mask of the elements to draw, for each field."""
    leaves = jax.tree.leaves(observation)
    if fields is None and not leaves:
        return []
    chosen = resolve(space_of_steps(observation), fields, blocks=True)
    if fields is None:
        chosen = [field for field in chosen if not IMAGE.suits(field.space)][:_MOST_FIELDS]
    return [(f.path or "observation", leaves[f.position], f.selected) for f in chosen]


def _draw_lines(axes: "Axes", values: np.ndarray, mask: np.ndarray | bool) -> None:
    shape = values.shape[1:]
    elements = np.argwhere(np.broadcast_to(mask, shape))
    style = "steps-mid" if values.dtype.kind in "biu" else "default"
    for index in elements[:_MOST_LINES]:
        line = values[:, *index].astype(float)
        axes.plot(line, linewidth=1, drawstyle=style, label=",".join(map(str, index)))
    if math.prod(shape) > 1:
        columns = 2 if len(elements) > 4 else 1
        axes.legend(title=_first(_MOST_LINES, len(elements)), ncols=columns, **_LEGEND)
    axes.margins(x=0.01)
    _quieten(axes)


class _Panel:
    """One field of one observation, and the inches that it needs."""

    def __init__(self, path: str, leaf: Leaf, value: np.ndarray):
        self.path, self.leaf, self.value = path, leaf, value
        self.pixels = as_rgb(value, *black_and_white(value)) if IMAGE.suits(leaf) else None
        self.width, self.height = 1.7, 0.8
        if self.pixels is not None:
            aspect = self.pixels.shape[1] / self.pixels.shape[0]
            self.width, self.height = 1.3 * min(max(aspect, 1), 4.2), 1.3

    def draw(self, axes: "Axes") -> None:
        label = f"{self.path} {self.leaf.dtype}{list(self.leaf.shape)}".strip()
        if self.pixels is None:
            self._draw_dots(axes)
            label = f"{label}\n{_first(_MOST_DOTS, self.leaf.size)}".strip()
        else:
            axes.imshow(self.pixels, interpolation="nearest")
            axes.set(anchor="N", yticks=[])
            axes.spines[:].set_color("0.85")  # or white pixels would merge with the page
        axes.set_xticks([])
        axes.set_xlabel(label, color="0.3", size=7, parse_math=False)

    def _draw_dots(self, axes: "Axes") -> None:
        arrays = self.value, self.leaf.low, self.leaf.high
        value, low, high = (x.ravel()[:_MOST_DOTS].astype(float) for x in arrays)
        index = np.arange(len(value))
        # A range as wide as int32's is nominal, and beside it every value would look like zero.
        bounded = high - low < 1e9
        axes.use_sticky_edges = False
        axes.bar(index[bounded], (high - low)[bounded], 0.6, low[bounded], color="0.88")
        axes.plot(index, value, "o", markersize=4 if len(value) <= 16 else 2)
        axes.set_xlim(-0.7, len(value) - 0.3)
        axes.margins(y=0.1)
        _quieten(axes)


def _wrapped(title: str, inches: float) -> str:
    """A stage's title, broken after its first argument, or else its bracket, if it is too long."""
    letters = int(_LETTERS_PER_INCH * inches) + 2
    if len(title) <= letters:
        return title
    head, cut, rest = title.partition(" " if " " in title[:letters] else "(")
    lines = textwrap.wrap(rest, letters, max_lines=3, placeholder=" …")
    return "\n".join([head + cut.strip(), *lines])


def _first(shown: int, total: int) -> str:
    return f"first {shown} of {total}" if total > shown else ""


def _quieten(axes: "Axes") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=7)
