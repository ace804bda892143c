"""Recorded arrays as something to draw."""

import jax
import numpy as np

from jaxwrap.core import options
from jaxwrap.run.trajectory import Trajectory
from jaxwrap.spaces import Space, infer
from jaxwrap.spaces.images import IMAGE as IMAGE


def as_rgb(image: np.ndarray, black: float, white: float) -> np.ndarray:
    """An image as uint8 RGB. Stacked frames, and channels that are not colours, go side by side."""
    longest_axes = np.argsort(np.negative(image.shape), kind="stable")[:2]
    image = np.moveaxis(image, sorted(longest_axes), (0, 1))
    height, width, *others = image.shape
    channels = 3 if others[-1:] == [3] else 1
    tiles = image.reshape(height, width, -1, channels).swapaxes(1, 2).astype(float)
    shades = np.nan_to_num((tiles - black) / ((white - black) or 1)).clip(0, 1)
    gap = 1 + width // 32
    spaced = np.pad(shades, [(0, 0), (0, 0), (0, gap), (0, 0)], constant_values=0.85)
    strip = spaced.reshape(height, -1, channels)[:, :-gap]
    return np.round(255 * strip).astype(np.uint8).repeat(3 // channels, axis=-1)


def black_and_white(values: np.ndarray) -> tuple[float, float]:
    """The ends of uint8, or else those of the data."""
    finite = values[np.isfinite(values)]
    if values.dtype == np.uint8 or not finite.size:
        return 0, 255
    return float(finite.min()), float(finite.max())


def one_env(trajectory: Trajectory, env: int) -> Trajectory:
    """One env's observations, actions, rewards and ends, on the host."""
    if not isinstance(trajectory, Trajectory):
        raise TypeError(
            f"needs a Trajectory, got {type(trajectory).__name__}; "
            "take it from _, trajectory = jw.rollout(...)"
        )
    if trajectory.done is None:
        raise ValueError('the trajectory has no "done"; add it to rollout\'s keep')
    done = np.asarray(trajectory.done)
    if done.ndim > 2:
        raise ValueError(
            f"done has shape {done.shape}, not (steps, envs); "
            "pick one seed with jax.tree.map(lambda x: x[0], trajectory)"
        )
    if not done.ndim or not done.size:
        raise ValueError("the trajectory has no steps; pass at least one, time first")
    options.whole("env", env, least=0)
    if env >= done[0].size:
        raise ValueError(f"there is no env {env}; choose one below {done[0].size}")
    index = np.s_[:, env] if done.ndim == 2 else np.s_[:]
    drawn = Trajectory(trajectory.observation, trajectory.action, trajectory.reward, done=done)
    return jax.tree.map(lambda x: np.asarray(x[index]), drawn)


def space_of_steps(steps: object) -> Space:
    """The space of one step of arrays that are time first."""
    return infer(jax.tree.map(lambda x: x[0], steps))
