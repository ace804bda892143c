"""The real Atari emulator as a pure env.

The env's state is the emulator's own, serialised. Each step restores it, acts and saves it
again in a host callback, so a step can be repeated, masked or batched like any other.
"""

import threading
import weakref
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core import options
from jaxwrap.core.env import Action, Env, Params, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Box, Discrete
from jaxwrap.suites.common import require, require_known


def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    if params is not None:
        raise ValueError("an Atari game has no params; use repeat_action_probability=")
    return pipe(Atari(name, **kwargs))


class AtariState(NamedTuple):
    emulator: jax.Array
    last_action: jax.Array
    frame: jax.Array


class _Frame(NamedTuple):
    emulator: Any
    screen: Any
    reward: Any
    game_over: Any
    lives: Any


class Atari(Env):
    def __init__(
        self, game: str, repeat_action_probability: float = 0.0, max_frames: int = 108_000
    ):
        options.fraction("repeat_action_probability", repeat_action_probability)
        options.whole("max_frames", max_frames)
        ale_py, roms = require("ale_py", "ale"), require("ale_py.roms", "ale")
        games = {rom.title().replace("_", ""): rom for rom in roms.get_all_rom_ids()}
        require_known(game, games)
        rom = str(roms.get_rom_path(games[game]))
        if not ale_py.ALEInterface.isSupportedROM(rom):  # loading it would exit the interpreter
            raise ValueError(f"ale-py cannot run {game} for one player; choose another game")

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._ale, self._load_state = ale_py.ALEInterface(), ale_py.ALEState
        self._lock = threading.Lock()
        # JAX's caches outlive the interpreter, and ale-py would report what they hold as leaked.
        weakref.finalize(self, vars(self).clear)
        # Sticky actions are drawn from the step's key; the emulator's own would be hidden state.
        self._ale.setFloat("repeat_action_probability", 0.0)
        self._ale.setInt("random_seed", 0)
        self._ale.loadROM(rom)
        self._ale.reset_game()
        self._actions, self._start = self._ale.getMinimalActionSet(), self._read(0)

        self.stickiness, self.max_frames = float(repeat_action_probability), max_frames
        self.action_meanings = tuple(action.name for action in self._actions)
        screen = Box(shape=self._start.screen.shape, dtype=np.uint8)
        self.spec = Spec(screen, Discrete(len(self._actions)), max_steps=max_frames)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[AtariState, TimeStep]:
        start = jax.tree.map(jnp.asarray, self._start)
        state = AtariState(start.emulator, jnp.int32(0), jnp.int32(0))
        return state, TimeStep(start.screen, info={"lives": start.lives})

    def step(
        self, key: chex.PRNGKey, state: AtariState, action: Action, params: Params = None
    ) -> tuple[AtariState, TimeStep]:
        if self.stickiness:
            action = jnp.where(
                jax.random.bernoulli(key, self.stickiness), state.last_action, action
            )
        frame = jax.pure_callback(
            self._emulate, self._start, state.emulator, action, vmap_method="broadcast_all"
        )
        state = AtariState(frame.emulator, action, state.frame + 1)
        truncated = state.frame >= self.max_frames
        return state, TimeStep(
            frame.screen, frame.reward, frame.game_over, truncated, {"lives": frame.lives}
        )

    def _emulate(self, emulators: Any, actions: Any) -> _Frame:
        emulators, actions = np.asarray(emulators), np.asarray(actions)
        if actions.min() < 0 or actions.max() >= len(self._actions):
            raise ValueError(
                f"an action of this game is 0 to {len(self._actions) - 1}, got {actions}"
            )
        frames = _Frame(*(np.empty(actions.shape + x.shape, x.dtype) for x in self._start))
        with self._lock:
            for lane in np.ndindex(actions.shape):
                self._ale.restoreState(self._load_state(emulators[lane].tobytes()))
                reward = self._ale.act(self._actions[actions[lane]])
                for batch, value in zip(frames, self._read(reward)):
                    batch[lane] = value
        return frames

    def _read(self, reward: int) -> _Frame:
        ale = self._ale
        emulator = np.frombuffer(ale.cloneState().serialize(), np.uint8)
        game_over = np.bool_(ale.game_over(with_truncation=False))
        return _Frame(
            emulator, ale.getScreenRGB(), np.float32(reward), game_over, np.int32(ale.lives())
        )
