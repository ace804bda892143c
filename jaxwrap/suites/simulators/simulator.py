"""The host's side of a simulator: the calls that a compiled program makes, and their failures."""

import contextlib
import functools
import secrets
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxwrap._compiler import interrupts
from jaxwrap.core.recipe import Immutable
from jaxwrap.spaces import Box
from jaxwrap.suites.gymnasium_spaces import from_gymnasium_space
from jaxwrap.suites.simulators.arrays import Actions, Frame, Slot
from jaxwrap.suites.simulators.infos import leaves_for
from jaxwrap.suites.simulators.source import Source

_STALE = (
    "this state is stale: a simulator is not pure, so only the state from its latest reset or "
    "step can go on, and only once. Carry that one forward, or call reset. To evaluate while you "
    "train, make a second env; to branch or replay, use an env that is written in JAX"
)


class Simulator(Immutable):
    """An env that moves gets a new ticket, which the next call must bring. That orders calls."""

    def __init__(self, source: Source, declared_info: Mapping):
        self._source, self.num_envs, self.max_steps = source, source.num_envs, source.max_steps
        self._lock, self._is_closed = threading.RLock(), False
        self._failure: BaseException | None = None
        # From a random start, so that no state of another simulator or process fits.
        self._ticket = np.full(self.num_envs, secrets.randbits(32), np.uint32)
        # JAX's caches outlive the interpreter, and ale-py would report what they hold as leaked.
        weakref.finalize(self, vars(source).clear)
        interrupts.watch()
        with self._running():
            self.observation = from_gymnasium_space(source.env.single_observation_space)
            self.actions = Actions(source.env.single_action_space)
            self.reward, count = Box(dtype=np.float64), self.num_envs
            info = leaves_for(source.try_out(self.actions.idle(count)), declared_info)
        self.info = {path: leaf for path, leaf in info.items() if leaf is not None}
        self._first, self._last = (Frame(self.observation, info, count) for _ in range(2))
        flag, remedy = Box(dtype=bool), "give one number for each env"
        scalars = {"reward": self.reward, "terminated": flag, "truncated": flag}
        self._scalars = [Slot(name, leaf, count, remedy) for name, leaf in scalars.items()]
        self.started = [self._ticket, *self._first.arrays]
        """What a reset returns."""
        self.stepped = [*self.started, *self._last.arrays, *(x.array for x in self._scalars)]
        """What a step returns. The first frame then holds only for the envs that ended."""

    def reset(self, seed: np.ndarray) -> list[np.ndarray]:
        with self._running():
            self._first.write(*self._source.reset(int(seed)))
            self._ticket += 1
        return self.started

    def reset_masked(
        self, ticket: np.ndarray, seed: np.ndarray, mask: np.ndarray
    ) -> list[np.ndarray]:
        with self._lock:
            self._require_latest(ticket)
            with self._running():
                if mask.any():
                    self._first.write(*self._source.reset_some(int(seed), mask.copy()))
                self._ticket += mask
        return self.started

    def step(self, ticket: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        with self._lock:
            self._require_latest(ticket)
            try:
                action = self.actions.convert(arrays)
            except ValueError as error:
                self._failure = error
                raise
            with self._running():
                observation, *scalars, info = self._source.step(action)
                self._last.write(observation, info)
                for slot, value in zip(self._scalars, scalars):
                    slot.write(value)
                if (ended := self._scalars[1].array | self._scalars[2].array).any():
                    self._first.write(*self._source.restart(ended))
                self._ticket += 1
        return self.stepped

    def close(self, failed: bool = False) -> None:
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._source.close(failed)

    def reporting(self, fn: Callable) -> Callable:
        """A jitted function that raises the simulator's own exception, and not XLA's text of it."""

        @functools.wraps(fn)
        def call(*args: Any) -> Any:
            self._failure = None
            try:
                return jax.block_until_ready(fn(*args))
            except Exception as error:
                # An interrupt may land in JAX's part of a callback.
                if self._failure is None and str(error).rstrip(": \n").endswith(
                    "KeyboardInterrupt"
                ):
                    self.close(failed=True)
                    raise KeyboardInterrupt from None
                if self._failure is None:
                    raise
            raise self._failure

        return call

    def _require_latest(self, ticket: np.ndarray) -> None:
        if ticket.tobytes() != self._ticket.tobytes() and not self._is_closed:
            self._failure = ValueError(_STALE)
            raise self._failure

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """Around each use of the source. One that stops halfway leaves it in no known state."""
        with self._lock:
            try:
                if self._is_closed:
                    raise ValueError("this simulator was closed, or has failed; make a new one")
                interrupts.raise_if_interrupted()
                yield
            except BaseException as error:
                self._failure = error
                self.close(failed=True)
                raise
