"""One Atari emulator that plays for many envs, by loading each one's saved state."""

import threading
import weakref
from typing import Any, NamedTuple

import numpy as np

from jaxwrap.pipeline.cache import BoundedCache
from jaxwrap.stages.console import IDLE
from jaxwrap.suites.common import require, require_known


def rom_of(game: str) -> str:
    """ale-py's name for a game."""
    ale_py, roms = require("ale_py", "ale"), require("ale_py.roms", "ale")
    games = {rom.title().replace("_", ""): rom for rom in roms.get_all_rom_ids()}
    require_known(game, games)
    # Loading it would exit the interpreter.
    if not ale_py.ALEInterface.isSupportedROM(str(roms.get_rom_path(games[game]))):
        raise ValueError(f"ale-py cannot run {game} for one player; choose another game")
    return games[game]


def switched_on(rom: str) -> Any:
    """A plain emulator at the start of a game."""
    ale_py, roms = require("ale_py", "ale"), require("ale_py.roms", "ale")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    # Sticky actions are drawn from the step's key; the emulator's own would be hidden state.
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setInt("random_seed", 0)
    ale.loadROM(str(roms.get_rom_path(rom)))
    ale.reset_game()
    return ale


class Frames(NamedTuple):
    """What a few frames led to."""

    saved: Any
    screen: Any
    reward: Any
    game_over: Any
    lives: Any
    life_lost: Any
    num_frames: Any


class Emulator:
    def __init__(self, rom: str):
        ale_py = require("ale_py", "ale")
        self._ale, self._parse, self._lock = switched_on(rom), ale_py.ALEState, threading.Lock()
        # JAX's caches outlive the interpreter, and ale-py would report what they hold as leaked.
        weakref.finalize(self, vars(self).clear)
        actions = self._ale.getMinimalActionSet()
        self.action_meanings = tuple(action.name for action in actions)
        self._actions = dict(enumerate(actions)) | {IDLE: ale_py.Action.NOOP}
        self._loaded, self._single_frames = b"", BoundedCache(64)
        self.start = self._read(self._ale.getScreenRGB(), 0, False, 0)
        self._blanks = {False: self.start, True: self.start._replace(screen=self._gray())}

    def types(self, gray: bool) -> Frames:
        return self._blanks[gray]

    def play_each(
        self,
        gray: bool,
        saved: np.ndarray,
        actions: np.ndarray,
        most: np.ndarray,
        lives: np.ndarray,
    ) -> Frames:
        """`play` the first `most` actions, in arrays with any leading axes."""
        lanes = zip(
            saved.reshape(most.size, -1),
            actions.reshape(most.size, -1).tolist(),
            most.ravel().tolist(),
            lives.ravel().tolist(),
        )
        with self._lock:
            played = [self._recall(x.tobytes(), row[:n], left, gray) for x, row, n, left in lanes]
        if not most.shape:
            return played[0]
        fields = map(np.array, zip(*played))
        types = self.types(gray)
        return Frames(*(x.reshape(most.shape + one.shape) for x, one in zip(fields, types)))

    def play(self, saved: bytes, actions: list[int], lives: int, gray: bool = False) -> Frames:
        """A frame for each action, up to an end or a lost life. The last two screens are pooled."""
        ale, look = self._ale, self._gray if gray else self._ale.getScreenRGB
        if not all(map(self._actions.__contains__, actions)):
            last = len(self.action_meanings) - 1
            raise ValueError(f"an action of this game is 0 to {last}, got {actions}")
        loaded, self._loaded = self._loaded, b""
        if saved != loaded:
            ale.restoreState(self._parse(saved))
        if ale.game_over(with_truncation=False):  # it draws no more, and would show another env
            return self._read(np.zeros_like(self.types(gray).screen), 0, False, 1)
        reward, earlier, left = 0, None, lives
        for count, action in enumerate(actions, 1):
            if count == len(actions) > 1:
                earlier = look()
            reward += ale.act(self._actions[action])
            before, left = left, ale.lives()
            if left < before or ale.game_over(with_truncation=False):
                break
        if 1 < count < len(actions):  # rare, so cheaper than looking at every frame
            return self.play(saved, actions[:count], lives, gray)
        screen = look() if earlier is None else np.maximum(earlier, look(), out=earlier)
        return self._read(screen, reward, left < before, count)

    def _recall(self, saved: bytes, actions: list[int], lives: int, gray: bool) -> Frames:
        """Single frames recur: a skip replays them, and games start with the same."""
        if len(actions) > 1:
            return self.play(saved, actions, lives, gray)
        key = saved, actions[0], lives, gray
        return self._single_frames.get(key, lambda: self.play(saved, actions, lives, gray))

    def _gray(self) -> np.ndarray:
        return self._ale.getScreenGrayscale()[..., None]

    def _read(self, screen: np.ndarray, reward: int, life_lost: bool, count: int) -> Frames:
        ale = self._ale
        self._loaded = ale.cloneState().serialize()
        return Frames(
            np.frombuffer(self._loaded, np.uint8),
            screen,
            np.float32(reward),
            np.bool_(ale.game_over(with_truncation=False)),
            np.int32(ale.lives()),
            np.bool_(life_lost),
            np.int32(count),
        )
