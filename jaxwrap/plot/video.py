"""Frames, or an image field, as an animation."""

import base64
import dataclasses
import io
import os
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxwrap.core.errors import blame
from jaxwrap.plot.frames import as_rgb, black_and_white, one_env, space_of_steps
from jaxwrap.run.trajectory import Trajectory
from jaxwrap.spaces.fields import Fields, resolve
from jaxwrap.spaces.images import IMAGE
from jaxwrap.suites.common import require

_STYLE = "height: 200px; max-width: 100%; object-fit: contain; image-rendering: pixelated"


@dataclasses.dataclass(frozen=True)
class Gif:
    """An animation, which a notebook shows inline."""

    data: bytes = dataclasses.field(repr=False)

    def save(self, path: str | os.PathLike) -> None:
        pathlib.Path(path).write_bytes(self.data)

    def _repr_html_(self) -> str:
        source = f"data:image/gif;base64,{base64.b64encode(self.data).decode()}"
        return f'<img src="{source}" alt="a rollout" style="{_STYLE}">'


def gif(
    trajectory: Trajectory | ArrayLike, field: Fields = None, *, env: int = 0, fps: float = 20
) -> Gif:
    """One env's images as a GIF.

    Args:
        trajectory: A trajectory that observes images, or frames as from `jw.render`: of shape
            `(steps, height, width, 3)`, or `(steps, envs, height, width, 3)`.
        field: A trajectory's image fields, which go side by side; by default the first.
        env: Which env of a batch.
        fps: Frames a second, up to 50.

    >>> arm = jw.pipe(jw.make("PlanarArm"), jw.autoreset())
    >>> jw.gif(jw.rollout(arm, None, key, *arm.reset(key), 10)[1]).data[:3]
    b'GIF'
    """
    pillow = require("PIL.Image", "plot")
    with blame("gif"):
        if not 0 < fps <= 50:  # browsers slow a faster GIF down to 10
            raise ValueError(f"fps must be above 0 and at most 50, got {fps}")
        is_frames = isinstance(trajectory, np.ndarray | jax.Array | list)
        frames = (_rendered if is_frames else _observed)(trajectory, field, env)
    first, *rest = map(pillow.fromarray, frames)
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
    return Gif(file.getvalue())


def _rendered(given: Any, field: Fields, env: int) -> Iterator[np.ndarray]:
    if field is not None:
        raise ValueError(f"frames have no fields; leave out {field!r}")
    frames = np.asarray(given)
    if frames.ndim not in (4, 5) or frames.shape[-1] != 3 or not frames.size:
        raise ValueError(
            f"frames have shape (steps, height, width, 3), not {frames.shape}; "
            "take them from jw.render(env, trajectory.state), or pass the trajectory"
        )
    steps = one_env(Trajectory(frames, done=np.zeros(frames.shape[:-3], bool)), env).observation
    return iter(steps) if steps.dtype == np.uint8 else _in_rgb(steps)


def _observed(trajectory: Any, field: Fields, env: int) -> Iterator[np.ndarray]:
    observation = one_env(trajectory, env).observation
    if observation is None:
        raise ValueError('the trajectory has no "observation"; add it to rollout\'s keep')
    try:
        chosen = resolve(space_of_steps(observation), field, IMAGE)
    except ValueError as error:
        error.add_note("To watch an env that observes no image, give gif the frames of jw.render.")
        raise
    leaves = jax.tree.leaves(observation)
    films = [leaves[each.position] for each in (chosen[:1] if field is None else chosen)]
    return map(_side_by_side, zip(*map(_in_rgb, films)))


def _in_rgb(frames: np.ndarray) -> Iterator[np.ndarray]:
    black, white = black_and_white(frames)
    return (as_rgb(frame, black, white) for frame in frames)


def _side_by_side(images: Sequence[np.ndarray]) -> np.ndarray:
    height, gap = max(map(len, images)), 2
    padded = [
        np.pad(image, [(0, height - len(image)), (0, gap), (0, 0)], constant_values=217)
        for image in images
    ]
    return np.concatenate(padded, axis=1)[:, :-gap]
