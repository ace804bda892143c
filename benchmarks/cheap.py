"""Cheap envs, where wrappers are most of the work, beside the fastest peer with exact resets."""

from collections.abc import Callable, Iterator
from functools import partial

import jaxwrap as jw
from benchmarks.harness import FASTEST, Contender, Goal, Mean, Row
from benchmarks.job import Batch, Job, same_episodes
from benchmarks.peers import LIBRARIES, is_installed

# How many rollouts of 100 steps it takes for a random agent's episode to end.
ENVS = {"CartPole-v1": 1, "Pendulum-v1": 2, "MountainCar-v0": 2, "Acrobot-v1": 5, "Catch-bsuite": 1}

_SMALL = Mean("Cheap envs, 64 at once", 2)
_LARGE = Mean("Cheap envs, 1,024 and up", 3)
_PAIR = Mean("CartPole and Pendulum, 4,096 envs", 1.8)


def job(name: str, num_envs: int) -> Job:
    return Job(name, num_envs, calls=ENVS[name])


def contender(job: Job, library: Callable[[str, int], Batch]) -> Contender:
    return job.contender(library(job.name, job.num_envs), jw.make(job.name).spec.action)


def rows() -> Iterator[Row]:
    libraries = {name: library for name, library in LIBRARIES.items() if is_installed(name)}
    sizes = [(64, _SMALL, ENVS), (1024, _LARGE, ENVS), (16384, _LARGE, ENVS)]
    for num_envs, mean, names in [*sizes, (4096, _PAIR, ["CartPole-v1", "Pendulum-v1"])]:
        for name in names:
            work = job(name, num_envs)
            contenders = {k: partial(contender, work, library) for k, library in libraries.items()}
            yield Row(str(work), contenders, [Goal(FASTEST, 1)], agree=same_episodes, mean=mean)
