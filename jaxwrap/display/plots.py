"""Figures of what each stage shows, and of a trajectory."""

import textwrap
from collections.abc import Mapping
from typing import Any

import chex
import jax
import numpy as np

from jaxwrap.adapters.common import require
from jaxwrap.batch.rollout import Trajectory
from jaxwrap.core.env import Env
from jaxwrap.core.pipe import pipe
from jaxwrap.core.stage import Stage
from jaxwrap.display.describe import stages_of
from jaxwrap.display.frames import IMAGE, NOT_IMAGE, as_rgb, one_env, shown_range
from jaxwrap.spaces import Leaf, infer
from jaxwrap.spaces.fields import Fields, has, resolve
from jaxwrap.spaces.sampling import typed_key
from jaxwrap.tree import named_leaves

_MOST_PANELS, _MOST_LINES, _MOST_BARS = 6, 8, 64
_STYLE = {"font.size": 8, "axes.spines.top": False, "axes.spines.right": False}


def plot_stages(
    env: Env, key: chex.PRNGKey | None = None, *, statistics: Mapping | None = None
) -> Any:
    """A figure of one env's first observation after each stage, a column for each.

    Images are drawn as images, and vectors against their bounds.

    >>> len(jw.plot_stages(jw.pipe(jw.make("Pendulum-v1"), jw.frame_stack(2))).axes)
    2
    """
    env, key = pipe(env), typed_key(jax.random.key(0) if key is None else key)
    # The stages before `vectorize` get the key of the batch's first env.
    first_key = jax.random.split(key, env.num_envs)[0] if env.num_envs else key
    columns = []
    for title, stage in stages_of(env):
        saved = statistics if any(isinstance(s, Stage) and s.fixed for s in stage.stages) else None
        _, step = stage.reset(key if stage.num_envs else first_key, statistics=saved)
        values = [
            np.asarray(x[0] if stage.num_envs else x) for x in jax.tree.leaves(step.observation)
        ]
        columns.append(
            (title, list(zip(named_leaves(stage.spec.observation), values))[:_MOST_PANELS])
        )

    pyplot, rows = require("matplotlib.pyplot", "plot"), max(len(fields) for _, fields in columns)
    with pyplot.rc_context(_STYLE):
        figure = pyplot.figure(figsize=(2.1 * len(columns), 0.3 + 1.7 * rows), layout="constrained")
        for panel, (title, fields) in zip(
            figure.subfigures(1, len(columns), squeeze=False)[0], columns
        ):
            panel.suptitle(textwrap.fill(title, 26), weight="bold", size=8.5, parse_math=False)
            for row, ((path, leaf), value) in enumerate(fields, 1):
                axes = panel.add_subplot(rows, 1, row)
                axes.set_title(f"{path} {leaf.shape}".strip(), size=8, parse_math=False)
                (_draw_image if IMAGE.suits(leaf) else _draw_vector)(axes, leaf, value)
    pyplot.close(figure)  # or a notebook would show it twice
    return figure


def plot_trajectory(trajectory: Trajectory, fields: Fields = None, *, env: int = 0) -> Any:
    """A figure of one env's observation `fields`, actions and reward, with episode ends marked.

    >>> cartpole = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(4))
    >>> _, trajectory = jw.rollout(cartpole, None, key, *cartpole.reset(key), 50)
    >>> [axes.get_ylabel() for axes in jw.plot_trajectory(trajectory).axes]
    ['observation', 'action', 'reward']
    """
    data = one_env(trajectory, env)
    space, leaves = (
        infer(jax.tree.map(lambda x: x[0], data.observation)),
        jax.tree.leaves(data.observation),
    )
    chosen = (
        resolve(space, fields, NOT_IMAGE, blocks=True) if fields or has(space, NOT_IMAGE) else []
    )
    series = [
        (
            f.path or "observation",
            leaves[f.position][
                :, np.broadcast_to(True if f.mask is None else f.mask, f.space.shape)
            ],
        )
        for f in chosen[: None if fields else _MOST_PANELS]
    ]
    series += named_leaves({"action": data.action})[:_MOST_PANELS] + named_leaves(
        {"reward": data.reward}
    )

    pyplot = require("matplotlib.pyplot", "plot")
    with pyplot.rc_context(_STYLE):
        size = 8, 0.4 + 1.1 * len(series)
        figure, panels = pyplot.subplots(
            len(series), sharex=True, squeeze=False, figsize=size, layout="constrained"
        )
        for axes, (name, values) in zip(panels[:, 0], series):
            lines = values.reshape(len(values), -1)[:, :_MOST_LINES].astype(float)
            axes.plot(
                lines,
                linewidth=1,
                drawstyle="default" if values.dtype.kind == "f" else "steps-post",
            )
            axes.set_ylabel(name, rotation=0, ha="right", va="center", parse_math=False)
            for end in np.flatnonzero(data.done):
                axes.axvline(end + 0.5, color="0.5", linewidth=0.8, linestyle=":")
        axes.set_xlabel("step (dotted lines end episodes)")
    pyplot.close(figure)
    return figure


def _draw_image(axes: Any, leaf: Leaf, value: np.ndarray) -> None:
    axes.imshow(as_rgb(value, *shown_range(value, leaf)), interpolation="nearest")
    axes.set_anchor("N")
    axes.axis("off")


def _draw_vector(axes: Any, leaf: Leaf, value: np.ndarray) -> None:
    value, low, high = (x.ravel()[:_MOST_BARS].astype(float) for x in (value, leaf.low, leaf.high))
    index, bounded = np.arange(len(value)), np.isfinite(high - low)
    axes.bar(index[bounded], (high - low)[bounded], bottom=low[bounded], width=0.6, color="0.88")
    axes.plot(index, value, "o", markersize=4)
    axes.set(xticks=[], xlim=(-0.7, len(value) - 0.3))
