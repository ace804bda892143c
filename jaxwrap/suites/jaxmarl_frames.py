"""JaxMARL's own renderers, of which each family of envs has another."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxwrap.core.env import State
from jaxwrap.suites.drawing import figure_pixels, new_axes


def jaxmarl_renderer(env: Any, suite: ModuleType) -> Callable[..., np.ndarray] | None:
    """`draw(env, state, **options)` for this env, if it has one that makes a picture."""
    known: dict[Any, Callable[..., np.ndarray]] = {
        suite.SimpleMPE: _mpe,
        suite.SMAX: _smax,
        suite.smax.heuristic_enemy_smax_env.EnemySMAX: _smax_with_enemy,
        suite.JaxNav: _jaxnav,
        suite.Overcooked: _overcooked,
        suite.OvercookedV2: _overcooked_v2,
        # The coin game's calls a method that matplotlib has removed.
        suite.InTheGrid | suite.InTheGrid_2p | suite.InTheMatrix: _by_itself,
    }
    for kind, draw in known.items():
        if isinstance(env, kind):
            return draw
    return None


def _by_itself(env: Any, state: State) -> np.ndarray:
    return np.asarray(env.render(state)).astype(np.uint8)


def _mpe(env: Any, state: State, dpi: float = 80) -> np.ndarray:
    from jaxmarl.environments.mpe import MPEVisualizer

    return figure_pixels(lambda: MPEVisualizer(env, [state]), dpi)


def _smax(env: Any, state: State, dpi: float = 80) -> np.ndarray:
    no_shots = dict.fromkeys(env.agents, 0)  # a state does not say who fires
    view = None, state, no_shots
    return figure_pixels(lambda: env.init_render(new_axes(), view, 0, int(state.step)), dpi)


def _smax_with_enemy(env: Any, state: State, **options: Any) -> np.ndarray:
    return _smax(env._env, state.state, **options)


def _jaxnav(env: Any, state: State, dpi: float = 80) -> np.ndarray:
    return figure_pixels(lambda: env.init_render(new_axes(), state, lidar=False), dpi)


def _overcooked(env: Any, state: State, tile_size: int = 32) -> np.ndarray:
    from jaxmarl.viz.overcooked_visualizer import OvercookedVisualizer

    margin = env.agent_view_size - 2
    grid = np.asarray(state.maze_map[margin:-margin, margin:-margin])
    return OvercookedVisualizer._render_grid(
        grid, tile_size, agent_dir_idx=state.agent_dir_idx, agent_inv=state.agent_inv
    )


def _overcooked_v2(env: Any, state: State) -> np.ndarray:
    from jaxmarl.viz.overcooked_v2_visualizer import OvercookedV2Visualizer

    # Its methods are jitted for each visualizer, so that one is kept for all frames.
    one = jax.tree.map(lambda x: x[None], state)
    return _kept(OvercookedV2Visualizer).render_sequence(one, env.agent_view_size)[0]


@functools.cache
def _kept(kind: type) -> Any:
    return kind()
