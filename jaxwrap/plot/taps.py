"""What each stage of a running pipeline passes on."""

from collections.abc import Mapping, Sequence
from typing import Any

import chex
import jax
import numpy as np
from flax import struct

from jaxwrap.core.env import Spec, TimeStep
from jaxwrap.core.transform import Memory, Transform
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.state import nodes
from jaxwrap.run.rollout import rollout


class _Tapped(struct.PyTreeNode):
    observation: Any


def _remember(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
    return _Tapped(step.observation), step


def observe_stages(
    lineage: Sequence[Pipeline], key: chex.PRNGKey, num_steps: int, statistics: Mapping | None
) -> list[Any]:
    """The first env's observation after each stage, all from one run, so that they agree."""
    bare, *later = lineage
    tap = Transform(obs_fn=_remember)
    env = pipe(bare, tap, *(stage for after in later for stage in (after.stages[-1], tap)))
    reset_key, key = jax.random.split(key)
    state, step = env.reset(reset_key, statistics=statistics)
    if num_steps:
        (state, _, _), _ = rollout(env, None, key, state, step, num_steps, keep=())
    observations = [tapped.observation for tapped in nodes(state, _Tapped)]
    return jax.tree.map(lambda x: np.asarray(x[0] if env.num_envs else x), observations)
