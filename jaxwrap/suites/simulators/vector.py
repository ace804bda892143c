"""Gymnasium's vector envs, in each of their auto-reset modes."""

import contextlib
import functools
import queue
import weakref
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxwrap.suites.common import require
from jaxwrap.suites.simulators.infos import Entries, add_exactly, entries_of, where_ended
from jaxwrap.suites.simulators.source import Outcome, Source, Start

_SECONDS_FOR_AN_ERROR = 10


class ResetByMask(Source):
    """Finished envs are reset by `reset_mask`, before the step that would ignore their actions."""

    def __init__(self, env: Any):
        super().__init__(env)
        vector = require("gymnasium.vector", "gymnasium")
        self._has_workers = isinstance(env.unwrapped, vector.AsyncVectorEnv)
        self._honours_masks = self._has_workers or isinstance(env.unwrapped, vector.SyncVectorEnv)
        self._shown: Any = None
        if self._honours_masks:
            env.unwrapped._add_info = functools.partial(add_exactly, weakref.proxy(env.unwrapped))
        if self._has_workers:
            # Gymnasium waits for ever for an exception that its worker could not pickle.
            errors = env.unwrapped.error_queue
            errors.get = functools.partial(errors.get, timeout=_SECONDS_FOR_AN_ERROR)

    def reset(self, seed: int) -> Start:
        return self._read(*self._call(self.env.reset, seed=seed))

    def reset_some(self, seed: Any, mask: np.ndarray) -> Start:
        if mask.all():
            return self.reset(seed)
        before = None if self._honours_masks else _rows(self._shown, ~mask)
        start = self._read(*self._call(self.env.reset, seed=seed, options={"reset_mask": mask}))
        if before is not None and before != _rows(start[0], ~mask):
            raise ValueError(
                f"{type(self.env.unwrapped).__name__} ignores reset_mask, so its envs cannot be "
                'reset one by one; use gymnasium.make_vec(..., vectorization_mode="sync")'
            )
        return start

    def step(self, action: Any) -> Outcome:
        observation, reward, terminated, truncated, info = self._call(self.env.step, action)
        observation, entries = self._read(observation, info)
        return observation, reward, terminated, truncated, entries

    def try_out(self, action: Any) -> list[Entries]:
        infos = super().try_out(action)
        try:
            self.reset_some(None, np.arange(self.num_envs) == 0)
        except Exception as error:
            error.add_note(
                "jaxwrap resets finished envs by reset_mask. If a vector wrapper cannot do that, "
                "use jaxwrap's stage in its place."
            )
            raise
        return infos

    def close(self, failed: bool) -> None:
        if not self._has_workers:
            return super().close(failed)
        workers = self.env.unwrapped
        try:
            with contextlib.suppress(EOFError, OSError):  # a worker has died since the last step
                if not failed:
                    self.env.close()
        finally:
            for process in workers.processes:
                process.kill()
                process.join()
            workers.closed = True

    def _read(self, observation: Any, info: dict) -> Start:
        self._shown = observation
        return observation, entries_of(info, self.num_envs)

    def _call(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._has_workers:
            return method(*args, **kwargs)
        with _naming_lost_workers():
            return method(*args, **kwargs)


class ResetInTheStep(ResetByMask):
    """The env resets as jaxwrap does, but keeps the old episode's last step in its info."""

    def step(self, action: Any) -> Outcome:
        observation, reward, terminated, truncated, info = self._call(self.env.step, action)
        own = {name: x for name, x in info.items() if name.lstrip("_") not in _FINAL}
        self._start = self._read(observation, own)
        if not (ended := np.logical_or(terminated, truncated)).any():
            return observation, reward, terminated, truncated, self._start[1]
        entries = where_ended(ended, self.last_info(info, terminated), self._start[1])
        if "final_obs" not in info:
            raise ValueError(
                'an episode ended with no info["final_obs"], which a same-step vector env must '
                "give; build it in another autoreset_mode"
            )
        last = self._with_rows(observation, info["final_obs"], ended)
        return last, reward, terminated, truncated, entries

    def restart(self, ended: np.ndarray) -> Start:
        return self._start

    def try_out(self, action: Any) -> list[Entries]:
        return Source.try_out(self, action)

    def last_info(self, info: dict, terminated: np.ndarray) -> Entries:
        """The info of the episodes that ended."""
        return entries_of(info.get("final_info", {}), self.num_envs)

    def _with_rows(self, batch: Any, rows: Any, chosen: np.ndarray) -> Any:
        utils, space = (
            require("gymnasium.vector.utils", "gymnasium"),
            self.env.single_observation_space,
        )
        each = list(utils.iterate(self.env.observation_space, batch))
        for index in np.flatnonzero(chosen):
            each[index] = rows[index]
        return utils.concatenate(space, each, utils.create_empty_array(space, len(each), np.empty))


_FINAL = "final_obs", "final_info"


def _rows(batch: Any, chosen: np.ndarray) -> list[bytes]:
    return [np.asarray(x)[chosen].tobytes() for x in jax.tree.leaves(batch)]


@contextlib.contextmanager
def _naming_lost_workers() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError) as error:
        raise RuntimeError("a worker process of the simulator has died") from error
    except queue.Empty:
        raise RuntimeError(
            "a worker of the simulator raised an exception that cannot be pickled; "
            'to see it, use vectorization_mode="sync"'
        ) from None
