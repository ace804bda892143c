"""The real Atari emulator as a pure env.

The env's state is the emulator's own, serialised. Each step restores it, acts and saves it
again in a host callback, so a step can be repeated, masked or batched like any other.
"""

import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap._compiler.host import call_host
from jaxwrap.core import options
from jaxwrap.core.env import Action, Params, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Box, Discrete
from jaxwrap.stages.console import IDLE, Console
from jaxwrap.stages.frames import FRAMES
from jaxwrap.suites.emulator import Emulator, Frames, rom_of
from jaxwrap.suites.simulators import atari

# A saved state lacks the screen buffers, and whether a frame is half drawn. These games depend on
# that, as `python -m benchmarks.atari_sweep` shows.
IMPURE_GAMES = frozenset((
    "AirRaid", "Amidar", "Koolaid", "Krull", "MiniatureGolf", "Qbert", "Tetris", "TicTacToe3D",
    "Trondead", "VideoCheckers", "YarsRevenge",
))  # fmt: skip


def make(name: str, params: Params = None, num_envs: int | None = None, **kwargs: Any) -> Pipeline:
    if params is not None:
        raise ValueError("an Atari game has no params; use repeat_action_probability=")
    rom = rom_of(name)
    if num_envs is not None:
        return atari.make(rom, num_envs, **kwargs)
    if name in IMPURE_GAMES:
        raise ValueError(
            f"ale-py cannot save all of {name}'s state, so it is no pure env; "
            f'use jw.make("ale/{name}", num_envs=n), which has an emulator for each env'
        )
    return pipe(Atari(rom, **kwargs))


class AtariState(NamedTuple):
    emulator: jax.Array
    last_action: jax.Array
    frame: jax.Array


class Atari(Console):
    def __init__(self, rom: str, repeat_action_probability: float = 0.0, max_frames: int = 108_000):
        options.fraction("repeat_action_probability", repeat_action_probability)
        options.whole("max_frames", max_frames)
        self._emulator = Emulator(rom)
        self.stickiness, self.max_frames = float(repeat_action_probability), max_frames
        self.action_meanings = self._emulator.action_meanings
        screen = Box(shape=self._emulator.start.screen.shape, dtype=np.uint8)
        self.spec = Spec(screen, Discrete(len(self.action_meanings)), max_steps=max_frames)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[AtariState, TimeStep]:
        start = jax.tree.map(jnp.asarray, self._emulator.start)
        nothing = 0 if self.action_meanings[0] == "NOOP" else IDLE
        state = AtariState(start.saved, jnp.int32(nothing), jnp.int32(0))
        return state, TimeStep(start.screen, info={"lives": start.lives})

    def step(
        self, key: chex.PRNGKey, state: AtariState, action: Action, params: Params = None
    ) -> tuple[AtariState, TimeStep]:
        state, step = self.play(key[None], state, action, jnp.int32(0), gray=False)
        return state, step.replace(info={"lives": step.info["lives"]})

    def play(
        self, keys: chex.PRNGKey, state: AtariState, action: Action, lives: jax.Array, gray: bool
    ) -> tuple[AtariState, TimeStep]:
        actions = jnp.full(len(keys), action)
        if self.stickiness:
            sticks = jax.vmap(lambda key: jax.random.bernoulli(key, self.stickiness))(keys)
            actions = jnp.where(jnp.cumsum(~sticks) == 0, state.last_action, actions)
        most = jnp.maximum(self.max_frames - state.frame, 1)
        play, types = functools.partial(self._emulator.play_each, gray), self._emulator.types(gray)
        played = Frames(*call_host(play, types, state.emulator, actions, most, lives))
        count = played.num_frames
        state = AtariState(played.saved, actions[count - 1], state.frame + count)
        info = {"lives": played.lives, "life_lost": played.life_lost, FRAMES: count}
        truncated = state.frame >= self.max_frames
        return state, TimeStep(played.screen, played.reward, played.game_over, truncated, info)
