"""ale-py's own vector env, with its preprocessing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxwrap.core import options
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.suites.common import require
from jaxwrap.suites.simulators.env import MOST_HEAVY_ENVS, simulated
from jaxwrap.suites.simulators.infos import Entries
from jaxwrap.suites.simulators.source import FOR_LIVES, Outcome, Start
from jaxwrap.suites.simulators.vector import ResetByMask, ResetInTheStep

_TAKEN = {
    "episodic_life": FOR_LIVES,
    "life_loss_info": FOR_LIVES,
    "batch_size": "every env steps at once, so leave it out",
    "autoreset_mode": "the result is the same in every mode, so leave it out",
}
# ale-py does not check these, and a bad one ends the process.
_COUNTS = {
    "img_height": (1, 1024),
    "img_width": (1, 1024),
    "stack_num": (1, 128),
    "frameskip": (1, 100_000),
    "noop_max": (0, 100_000),
    "num_threads": (0, MOST_HEAVY_ENVS),
    "max_num_frames_per_episode": (1, 2**31 - 2),
}


def make(rom: str, num_envs: int, info: Mapping | None = None, **kwargs: Any) -> Pipeline:
    num_envs = options.whole("num_envs", num_envs, most=MOST_HEAVY_ENVS)
    if "max_frames" in kwargs:  # the pure env's name for it
        kwargs["max_num_frames_per_episode"] = kwargs.pop("max_frames")
    for name, value in kwargs.items():
        if name in _TAKEN and value:
            raise ValueError(f"{name} cannot be set; {_TAKEN[name]}")
        if name in _COUNTS:
            options.whole(name, value, *_COUNTS[name])
    options.fraction("repeat_action_probability", kwargs.get("repeat_action_probability", 0))
    usual = {"reward_clipping": False, "frameskip": 4, "max_num_frames_per_episode": 108_000}
    # In this mode its threads reset some envs while they step the others.
    settings: dict[str, Any] = usual | kwargs | {"autoreset_mode": "SameStep"}
    source = AtariInTheStep(require("ale_py", "ale").AtariVectorEnv(rom, num_envs, **settings))
    source.max_steps = -(-settings["max_num_frames_per_episode"] // settings["frameskip"])
    return simulated(source, info)


class AtariByMask(ResetByMask):
    def reset_some(self, seed: Any, mask: np.ndarray) -> Start:
        # From one seed, ale-py would count only the masked envs.
        is_given = seed is not None and not mask.all()
        return super().reset_some(seed + np.flatnonzero(mask) if is_given else seed, mask)


class AtariInTheStep(AtariByMask, ResetInTheStep):
    """In same-step mode ale-py reports only the new game's info, so the old one's is derived."""

    def reset(self, seed: int) -> Start:
        return self._remembered(super().reset(seed))

    def reset_some(self, seed: Any, mask: np.ndarray) -> Start:
        return self._remembered(super().reset_some(seed, mask))

    def step(self, action: Any) -> Outcome:
        outcome = super().step(action)
        self._remembered(self._start)
        return outcome

    def last_info(self, info: dict, terminated: np.ndarray) -> Entries:
        before = {name: array for (name,), array in self._before.items()}
        frame = info["frame_number"] - info["episode_frame_number"]
        if (terminated & (frame < before["frame_number"])).any():
            raise ValueError(f"life_loss_info ends an episode with no reset; {FOR_LIVES}")
        return {
            ("env_id",): info["env_id"],
            ("lives",): np.where(terminated, 0, before["lives"]),
            ("frame_number",): frame,
            ("episode_frame_number",): before["episode_frame_number"]
            + frame
            - before["frame_number"],
        }

    def _remembered(self, start: Start) -> Start:
        self._before = start[1]
        return start
