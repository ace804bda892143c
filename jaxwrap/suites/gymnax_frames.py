"""gymnax's own renderers, of which it has three kinds."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxwrap.core import options
from jaxwrap.core.env import Params, State
from jaxwrap.suites.common import require
from jaxwrap.suites.drawing import figure_pixels


def gymnax_renderer(env: Any) -> Callable[..., np.ndarray] | None:
    """`draw(env, state, params, **options)` for this env, if it has one."""
    from gymnax.environments import minatar

    if hasattr(env, "render"):
        return _by_itself
    games = minatar.MinAsterix, minatar.MinBreakout, minatar.MinFreeway, minatar.MinSpaceInvaders
    if isinstance(env, (*games, minatar.MinSeaquest)):
        return _minatar
    return _classic_control if _gymnasium_twin(env) else None


def _gymnasium_twin(env: Any) -> str | None:
    from gymnax.environments import classic_control as classic

    twins = {
        classic.Acrobot: "Acrobot-v1",
        classic.CartPole: "CartPole-v1",
        classic.ContinuousMountainCar: "MountainCarContinuous-v0",
        classic.MountainCar: "MountainCar-v0",
        classic.Pendulum: "Pendulum-v1",
    }
    return next((name for kind, name in twins.items() if isinstance(env, kind)), None)


def _classic_control(env: Any, state: State, params: Params) -> np.ndarray:
    require("pygame", "plot")
    from gymnax.visualize import vis_gym

    with _without_devices():
        return vis_gym.render_gym_frame(_gymnasium_twin(env), state, params)


@contextlib.contextmanager
def _without_devices() -> Iterator[None]:
    """pygame starts anew for each frame, and would each time look for a screen and a speaker."""
    unset = {"SDL_AUDIODRIVER", "SDL_VIDEODRIVER"} - set(os.environ)
    os.environ.update(dict.fromkeys(unset, "dummy"))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]


def _minatar(env: Any, state: State, params: Params, scale: int = 16) -> np.ndarray:
    from gymnax.visualize import vis_minatar
    from matplotlib.figure import Figure

    options.whole("scale", scale, most=1000)
    image = vis_minatar.init_minatar(Figure().add_subplot(), env, state, params)
    return image.to_rgba(image.get_array(), bytes=True).repeat(scale, 0).repeat(scale, 1)


def _by_itself(env: Any, state: State, params: Params, dpi: float = 60) -> np.ndarray:
    return figure_pixels(lambda: env.render(state, params), dpi)
