"""JAX's side of a simulator."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.host import Refusals, call_host
from jaxwrap.core.env import Action, Env, Observation, Params, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.suites.simulators.infos import nested
from jaxwrap.suites.simulators.simulator import Simulator
from jaxwrap.suites.simulators.source import Source

MOST_ENVS = 2**16
MOST_HEAVY_ENVS = 2**12
"""Where each is a process or an emulator."""

_IMPURE = Refusals(
    vmap="a simulator cannot be vmapped, since there is only one of it. For a larger batch give "
    "num_envs= to jw.make, and for several seeds run them one after another",
    gradient="a simulator has no gradient. Differentiate a loss on the recorded steps, or put "
    "jax.lax.stop_gradient around the action",
)


def simulated(source: Source, info: Mapping | None) -> Pipeline:
    return pipe(SimulatedBatch(Simulator(source, {} if info is None else info)))


class SimulatedState(NamedTuple):
    ticket: jax.Array
    seed: jax.Array
    observation: Observation
    """The first of the new episode, for an env that has just begun one."""
    info: dict[str, Any]


class SimulatedBatch(Env[SimulatedState]):
    host_simulator: Simulator

    def __init__(self, simulator: Simulator):
        self.host_simulator, self.num_envs = simulator, simulator.num_envs
        spaces = simulator.observation, simulator.actions.space, simulator.reward
        self.spec = Spec(*spaces, nested(simulator.info), max_steps=simulator.max_steps)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[SimulatedState, TimeStep]:
        simulator, seed = self.host_simulator, _seed(key, params)
        return self._started(
            call_host(simulator.reset, simulator.started, seed, impure=_IMPURE), seed
        )

    def reset_masked(
        self, key: chex.PRNGKey, state: SimulatedState, mask: jax.Array, params: Params = None
    ) -> tuple[SimulatedState, TimeStep]:
        simulator, inputs = self.host_simulator, (state.ticket, _seed(key, params), mask)
        results = call_host(simulator.reset_masked, simulator.started, *inputs, impure=_IMPURE)
        return self._started(results, state.seed)

    def restart(
        self, key: chex.PRNGKey, ended: SimulatedState, params: Params = None
    ) -> tuple[SimulatedState, TimeStep]:
        return ended, TimeStep(ended.observation, info=ended.info)

    def step(
        self, key: chex.PRNGKey, state: SimulatedState, action: Action, params: Params = None
    ) -> tuple[SimulatedState, TimeStep]:
        simulator, inputs = self.host_simulator, (state.ticket, *jax.tree.leaves(action))
        *results, reward, terminated, truncated = call_host(
            simulator.step, simulator.stepped, *inputs, impure=_IMPURE
        )
        state, _ = self._started(results[: len(simulator.started)], state.seed)
        observation, info = self._frame(results[len(simulator.started) :])
        return state, TimeStep(observation, reward, terminated, truncated, info)

    def unwrap(self, state: SimulatedState) -> jax.Array:
        """The seed of the last reset, which is all of the simulator's state that JAX holds."""
        return state.seed

    def _started(self, results: Sequence, seed: jax.Array) -> tuple[SimulatedState, TimeStep]:
        observation, info = self._frame(results[1:])
        return SimulatedState(results[0], seed, observation, info), TimeStep(observation, info=info)

    def _frame(self, arrays: Sequence) -> tuple[Observation, dict[str, Any]]:
        containers: Any = jax.tree.structure(self.spec.observation)
        count = containers.num_leaves
        info = dict(zip(self.host_simulator.info, arrays[count:], strict=True))
        return containers.unflatten(arrays[:count]), nested(info)


def _seed(key: chex.PRNGKey, params: Params) -> jax.Array:
    """Small enough that adding an env's index leaves it an int32."""
    if params is not None:
        raise ValueError("a simulator has no params; give its options as keywords to jw.make")
    return (jax.random.bits(key, dtype=jnp.uint32) >> 2).astype(jnp.int32)
