"""An image field as an animation."""

import base64
import dataclasses
import io
import os
import pathlib

import jax

from jaxwrap.adapters.common import require
from jaxwrap.batch.rollout import Trajectory
from jaxwrap.display.frames import IMAGE, as_rgb, one_env, shown_range
from jaxwrap.spaces import infer
from jaxwrap.spaces.fields import Fields, resolve


@dataclasses.dataclass(frozen=True)
class Gif:
    """An animation, which a notebook shows inline."""

    data: bytes = dataclasses.field(repr=False)

    def save(self, path: str | os.PathLike) -> None:
        pathlib.Path(path).write_bytes(self.data)

    def _repr_html_(self) -> str:
        source = f"data:image/gif;base64,{base64.b64encode(self.data).decode()}"
        return f'<img src="{source}" alt="a rollout" style="height: 200px; image-rendering: pixelated">'


def gif(trajectory: Trajectory, field: Fields = None, *, env: int = 0, fps: float = 20) -> Gif:
    """One env's images as a GIF. `field` picks among several; the default is the first.

    >>> arm = jw.pipe(jw.make("PlanarArm"), jw.autoreset())
    >>> jw.gif(jw.rollout(arm, None, key, *arm.reset(key), 10)[1]).data[:3]
    b'GIF'
    """
    observation = one_env(trajectory, env).observation
    chosen = resolve(infer(jax.tree.map(lambda x: x[0], observation)), field, IMAGE)[0]
    frames = jax.tree.leaves(observation)[chosen.position]
    shades, pillow = shown_range(frames, chosen.space), require("PIL.Image", "plot")
    first, *rest = (pillow.fromarray(as_rgb(frame, *shades)) for frame in frames)
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
    return Gif(file.getvalue())
