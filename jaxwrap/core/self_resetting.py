"""The auto-reset of a batch that is simulated outside JAX."""

import chex
import jax

from jaxwrap.core.env import Action, Params, State, TimeStep, where_masked
from jaxwrap.core.wrapper import Batching


class SelfResetting(Batching):
    """The simulator has begun its next episodes by the end of a step, and `restart` reports them.

    So transforms run inside this as they do inside any auto-reset.
    """

    autoresets = True

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        state, step = self.env.reset(key, params)
        return state, step.replace(final=step.observation)

    def restart(
        self, key: chex.PRNGKey, ended: State, params: Params = None
    ) -> tuple[State, TimeStep]:
        return self.reset(key, params)

    @property
    def overrides_restart(self) -> bool:
        return False

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        step_key, restart_key = jax.random.split(key)
        ended, step = self.env.step(step_key, state, action, params)
        fresh, first = self.env.restart(restart_key, ended, params)
        new, old = (fresh, first.observation), (ended, step.observation)
        state, observation = where_masked(step.done, new, old)
        return state, step.replace(observation=observation, final=step.observation)
