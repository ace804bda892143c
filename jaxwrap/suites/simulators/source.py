"""What jaxwrap asks of a simulator, whatever its own way of resetting."""

from typing import Any, TypeAlias

import numpy as np

from jaxwrap.suites.simulators.infos import Entries

Start: TypeAlias = tuple[Any, Entries]
"""First observations and their info. Only the rows of the envs that were reset count."""
Outcome: TypeAlias = tuple[Any, np.ndarray, np.ndarray, np.ndarray, Entries]
"""Observations, rewards, both flags and info, all of the episodes that the actions were in."""

FOR_LIVES = "add jw.episodic_life(), which goes on with the game and keeps its totals"


class Source:
    """A Gymnasium vector env. What it returns need last only until it is called again."""

    max_steps: int | None = None

    def __init__(self, env: Any):
        self.env: Any = env
        self.num_envs: int = env.num_envs

    def reset(self, seed: int) -> Start:
        raise NotImplementedError

    def reset_some(self, seed: int | None, mask: np.ndarray) -> Start:
        raise NotImplementedError

    def step(self, action: Any) -> Outcome:
        raise NotImplementedError

    def restart(self, ended: np.ndarray) -> Start:
        """Called after each step in which an episode ended."""
        return self.reset_some(None, ended)

    def try_out(self, action: Any) -> list[Entries]:
        """The info of a reset and a step. A source that cannot be used is refused here."""
        return [self.reset(0)[1], self.step(action)[-1]]

    def close(self, failed: bool) -> None:
        """End its workers. After a failure they may not answer."""
        self.env.close()
        self.env = None  # only this ends the threads of a native one
