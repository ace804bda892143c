"""Gray and resize of a batch of frames, beside OpenCV and `jax.image.resize`."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxwrap as jw
from benchmarks.harness import OURS, Contender, Goal, Row, close, drawn, stateless

Size = tuple[int, int]
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_OPENCV, _JAX = "OpenCV loop", "jax.image.resize"


def to_pixels(x: jax.Array) -> jax.Array:
    return jnp.round(x).astype(jnp.uint8)


def _space(size: Size) -> jw.Box:
    return jw.Box(shape=(*size, 3), dtype=np.uint8)


def _ours(source: Size, target: Size, count: int) -> Contender:
    spec = jw.Spec(_space(source), jw.Discrete(2))
    shrink = jw.chain(jw.grayscale(), jw.resize(*target))

    def one(frame: jax.Array) -> jax.Array:
        return shrink.obs_fn(spec, jax.random.key(0), None, jw.TimeStep(frame))[1].observation

    return stateless(jax.vmap(one), drawn(spec.observation, count), work=count)


def _opencv(source: Size, target: Size, count: int) -> Contender:
    import cv2

    frames = np.array(drawn(_space(source), count))
    gray, out = np.empty(source, np.uint8), np.empty((count, *target), np.uint8)

    def run() -> tuple:
        for frame, small in zip(frames, out):
            cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY, dst=gray)
            cv2.resize(gray, target[::-1], dst=small, interpolation=cv2.INTER_AREA)
        return None, out[..., None]

    return Contender(run, count)


def _jax_image(source: Size, target: Size, count: int) -> Contender:
    def shrink(frames: jax.Array) -> jax.Array:
        gray = sum(frames[..., channel] * weight for channel, weight in enumerate(LUMA))
        return to_pixels(jax.image.resize(gray, (count, *target), "bilinear"))[..., None]

    return stateless(shrink, drawn(_space(source), count), work=count)


def _alike(ours: tuple, theirs: tuple) -> None:
    """OpenCV has the same filter. Bilinear is another, which only looks similar."""
    if isinstance(theirs[1], np.ndarray):
        close(ours, theirs, tolerance=1)
    else:
        assert np.corrcoef(np.ravel(ours[1][0]), np.ravel(theirs[1][0]))[0, 1] > 0.8


def row(source: Size, target: Size, count: int, goals: dict[str, float]) -> Row:
    ways = {OURS: _ours, _OPENCV: _opencv, _JAX: _jax_image}
    contenders = {name: partial(ways[name], source, target, count) for name in (OURS, *goals)}
    work = "Gray and resize, {}x{} to {}x{}".format(*source, *target)
    return Row(work, contenders, [Goal(*goal) for goal in goals.items()], "frames", _alike)


def rows() -> Iterator[Row]:
    yield row((210, 160), (84, 84), 128, {_OPENCV: 4, _JAX: 2})
    yield row((128, 128), (64, 64), 256, {_OPENCV: 2})
    yield row((240, 320), (96, 96), 64, {_OPENCV: 2})
    yield row((480, 640), (84, 84), 16, {_OPENCV: 2})
    yield row((211, 157), (84, 84), 128, {_OPENCV: 2})  # coprime, so the weights never repeat
    yield row((97, 101), (64, 48), 256, {_OPENCV: 2})
