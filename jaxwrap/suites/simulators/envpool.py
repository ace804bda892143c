"""EnvPool."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxwrap.core import options
from jaxwrap.core.env import Params
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.suites.common import refuse_params, require, require_known
from jaxwrap.suites.simulators.env import MOST_ENVS, simulated
from jaxwrap.suites.simulators.infos import entries_of
from jaxwrap.suites.simulators.source import FOR_LIVES, Outcome, Source, Start


def make(
    name: str, params: Params = None, num_envs: int = 1, info: Mapping | None = None, **kwargs: Any
) -> Pipeline:
    refuse_params(params)
    num_envs = options.whole("num_envs", num_envs, most=MOST_ENVS)
    if {"seed", "env_seed"} & set(kwargs):
        raise ValueError("the key of reset seeds it, so leave the seed out")
    envpool = require("envpool", "envpool")
    require_known(name, envpool.list_all_envs())
    return simulated(Pool(envpool.make_gymnasium(name, num_envs=num_envs, **kwargs)), info)


class Pool(Source):
    """It steps through its Python interface, as its `xla()` corrupts memory on float64 envs."""

    def __init__(self, env: Any):
        super().__init__(env)
        if env.is_async:
            raise ValueError("every env steps at once, so leave batch_size out")
        if env.config["max_num_players"] > 1:
            raise ValueError("a pool of several players has no fixed shape; set max_num_players=1")
        if env.config.get("episodic_life"):  # a reset of one env would start a new game
            raise ValueError(f"episodic_life cannot be set; {FOR_LIVES}")
        limit = env.config["max_episode_steps"]
        self.max_steps = None if limit == np.iinfo(np.int32).max else limit

    def reset(self, seed: int) -> Start:
        # A pool takes its seed only when it is made.
        spec = self.env.spec
        config = spec.gen_config(**self.env.config | {"seed": seed, "env_seed": []})
        self.env = type(self.env)(type(spec)(config))
        observation, info = self.env.reset()
        return observation, entries_of(info, self.num_envs)

    def reset_some(self, seed: int | None, mask: np.ndarray) -> Start:
        observation, info = self.env.reset(np.flatnonzero(mask).astype(np.int32))

        def spread(rows: np.ndarray) -> np.ndarray:
            batch = np.zeros((self.num_envs, *rows.shape[1:]), rows.dtype)
            batch[info["env_id"]] = rows
            return batch

        return jax.tree.map(spread, (observation, entries_of(info, int(mask.sum()))))

    def step(self, action: Any) -> Outcome:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, entries_of(info, self.num_envs)
