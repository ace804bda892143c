"""One CPU device for each core, beside jax-envelope's pooled resets, which share their starts.

The peer has no sharding, so it runs on one device, which may use every core.
"""

from collections.abc import Iterator
from functools import partial

import jax

import jaxwrap as jw
from benchmarks import cheap
from benchmarks.harness import OURS, Goal, Row
from benchmarks.job import Batch, from_jaxwrap, pipeline, same_episodes
from benchmarks.peers import is_installed, with_envelope

_POOLED = "envelope, pooled, not sharded"
_POOL_SIZE = 64


def _sharded(name: str, num_envs: int) -> Batch:
    mesh = jax.make_mesh((jax.device_count(),), ("envs",))
    return from_jaxwrap(pipeline(jw.make(name), num_envs, mesh))


def rows() -> Iterator[Row]:
    if not is_installed("envelope"):
        return
    for name in ("CartPole-v1", "Pendulum-v1"):
        for num_envs in (4096, 16384):
            job = cheap.job(name, num_envs)
            contenders = {
                OURS: partial(cheap.contender, job, _sharded),
                _POOLED: partial(
                    cheap.contender, job, partial(with_envelope, pool_size=_POOL_SIZE)
                ),
            }
            work = f"{job}, mesh of {jax.device_count()}"
            yield Row(work, contenders, [Goal(_POOLED, 2)], agree=same_episodes)
