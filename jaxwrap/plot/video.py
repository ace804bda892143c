"""An image field as an animation."""

import base64
import dataclasses
import io
import os
import pathlib
from collections.abc import Iterator, Sequence

import jax
import numpy as np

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


def gif(trajectory: Trajectory, field: Fields = None, *, env: int = 0, fps: float = 20) -> Gif:
    """One env's images as a GIF. Several fields go side by side; the default is the first.

    >>> arm = jw.pipe(jw.make("PlanarArm"), jw.autoreset())
    >>> jw.gif(jw.rollout(arm, None, key, *arm.reset(key), 10)[1]).data[:3]
    b'GIF'
    """
    pillow = require("PIL.Image", "plot")
    with blame("gif"):
        if not 0 < fps <= 50:  # browsers slow a faster GIF down to 10
            raise ValueError(f"fps must be above 0 and at most 50, got {fps}")
        observation = one_env(trajectory, env).observation
        if observation is None:
            raise ValueError('the trajectory has no "observation"; add it to rollout\'s keep')
        chosen = resolve(space_of_steps(observation), field, IMAGE)
    leaves = jax.tree.leaves(observation)
    films = [leaves[each.position] for each in (chosen[:1] if field is None else chosen)]
    first, *rest = (pillow.fromarray(_side_by_side(row)) for row in zip(*map(_in_rgb, films)))
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
    return Gif(file.getvalue())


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
