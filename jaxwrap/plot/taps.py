"""What each stage of a running pipeline passes on."""

from collections.abc import Mapping
from typing import Any

import chex
import jax
import numpy as np
from flax import struct

from jaxwrap.core.env import TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.state import nodes
from jaxwrap.run.rollout import rollout


class _Tapped(struct.PyTreeNode):
    observation: Any


def _remember(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
    return _Tapped(step.observation), step


def observe_stages(
    env: Pipeline, key: chex.PRNGKey, num_steps: int, statistics: Mapping | None
) -> list[Any]:
    """The first env's observation after each stage, all from one run, so that they agree."""
    tap = Transform(obs_fn=_remember)
    env = env.rebuilt(lambda stage, _: [stage, tap] if stage.shown else [], first=[tap])
    reset_key, key = jax.random.split(key)
    state, step = env.reset(reset_key, statistics=statistics)
    if num_steps:
        (state, _, _), _ = rollout(env, None, key, state, step, num_steps, keep=())
    observations = [tapped.observation for tapped in nodes(state, _Tapped)]
    return jax.tree.map(lambda x: np.asarray(x[0] if env.num_envs else x), observations)
