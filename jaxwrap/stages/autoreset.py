"""Starting a new episode in the step that ends one."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.hints import with_hints
from jaxwrap._compiler.lanes import replace_where
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.stage import StageContext, require_single
from jaxwrap.core.wrapper import Batching
from jaxwrap.pipeline.registry import builtin
from jaxwrap.stages.base import SimulationStage, WrapperStage


@builtin
def autoreset() -> WrapperStage:
    """Start a new episode in the step that ends one.

    `observation` is then the new episode's first and `final_observation` the old one's last.
    Under `vmap`, resets are computed only for the environments that finished.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.time_limit(1), jw.autoreset())
    >>> state, step = env.step(key, env.reset(key)[0], [0.0])
    >>> bool(step.done), int(env.unwrap(state).time)
    (True, 0)
    """

    def wrap(env: Env, context: StageContext) -> Env:
        if env.autoresets:
            raise ValueError("this env resets itself already, as vectorize does; remove this stage")
        require_single(env, "it resets one environment")
        return AutoReset(env)

    return SimulationStage(wrap)


def child(key: chex.PRNGKey, index: chex.Numeric, count: int) -> chex.PRNGKey:
    """`split(key, count)[index]`, without hashing the other children where JAX allows it."""
    if jax.random.key_impl(key) == "threefry2x32" and jax.threefry_partitionable.value:
        return with_hints(jax.random.fold_in, key, index)
    return jax.random.split(key, count)[index]


class AutoReset(Batching):
    autoresets = True

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        state, step = self.env.reset(key, params)
        return state, step.replace(final=step.observation)

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        return self.step_lazily(lambda: key, state, action, params)

    def step_lazily(
        self, make_key: Callable[[], chex.PRNGKey], state: State, action: Action, params: Params
    ) -> tuple[State, TimeStep]:
        """`step`, with the key derived inside the reset, so only finished lanes pay for it."""
        ended, step = self.env.step(child(make_key(), 0, 2), state, action, params)

        def fresh() -> tuple[State, chex.ArrayTree]:
            state, first = self.env.restart(child(make_key(), 1, 2), ended, params)
            return state, first.observation

        # Blanking what is about to be replaced makes the copy in one fused pass.
        kept = jax.tree.map(lambda x: jnp.where(step.done, jnp.zeros_like(x), x), step.observation)
        state, observation = replace_where(step.done, fresh, (ended, kept))
        return state, step.replace(observation=observation, final=step.observation)
