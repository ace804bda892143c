"""Several episodes of one task as a single episode, for meta-learning."""

from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.lanes import replace_where
from jaxwrap.core import options
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.stage import Settings, StageContext, require_single
from jaxwrap.core.tunable import ranging
from jaxwrap.core.wrapper import Layer, Stateful
from jaxwrap.pipeline.registry import builtin_with
from jaxwrap.spaces.leaves import FLAG
from jaxwrap.stages.base import SimulationStage, WrapperStage
from jaxwrap.stages.frames import INNER_DONE

_AGENT_ENDS = "agent_terminated", "agent_done"


@builtin_with(tunables={"episodes": ranging(1)})
def trials(episodes: options.Count) -> WrapperStage:
    """Make that many inner episodes one, under the same `randomize` draw.

    `info["inner_done"]` marks the end of each. In that step the observation is already the next
    one's first, unless it was the last.

    Args:
        episodes: How many inner episodes make a trial.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.time_limit(2), jw.trials(2), jw.autoreset())
    >>> _, trajectory = jw.rollout(env, None, key, *env.reset(key), 4)
    >>> trajectory.info["inner_done"].tolist(), trajectory.done.tolist()
    ([False, True, False, True], [False, False, False, True])
    """
    options.count("episodes", episodes)
    return SimulationStage(lambda env, context: Trials(env, context, episodes))


class Trials(Stateful):
    def __init__(self, env: Env, context: StageContext, episodes: Any):
        require_single(env, "it resets the inner env")
        super().__init__(env)
        self.own_key, self.episodes = context.key, episodes
        self.same_task = context.below.given(Settings(same_draw=True)).runner
        each = env.spec.max_steps
        is_known = each and not isinstance(episodes, jax.Array) and each * episodes < 2**31
        spec = env.spec.without_time_limit()
        spec = spec.replace(max_steps=each * episodes) if is_known else spec
        self.spec = spec.replace(info=spec.info | {INNER_DONE: FLAG})

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[Layer, TimeStep]:
        inner, step = self.env.reset(key, params)
        info = step.info | {INNER_DONE: jnp.array(False)}
        return Layer(inner, jnp.int32(0)), step.replace(info=info)

    def step(
        self, key: chex.PRNGKey, state: Layer, action: Action, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        ended, step = self.env.step(key, state.inner, action, params)
        played = state.memory + step.done
        goes_on = step.done & (played < self.episodes)

        def again() -> tuple[State, chex.ArrayTree]:
            inner, first = self.same_task.restart(self.own_key(key), ended, params)
            return inner, first.observation

        inner, observation = replace_where(goes_on, again, (ended, step.observation))
        # An agent's end is hidden as the episode's is.
        ends = {name: step.info[name] for name in _AGENT_ENDS if name in step.info}
        ends = jax.tree.map(lambda flag: jnp.where(goes_on, jnp.zeros_like(flag), flag), ends)
        return Layer(inner, played), step.replace(
            observation=observation,
            terminated=step.terminated & ~goes_on,
            truncated=step.truncated & ~goes_on,
            info=step.info | ends | {INNER_DONE: step.done},
        )
