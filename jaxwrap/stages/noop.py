"""Starting each episode after a random number of idle steps."""

from typing import Any

import chex
import jax
import numpy as np

from jaxwrap.core import options
from jaxwrap.core.env import Env, Params, State, TimeStep, Wrapper
from jaxwrap.core.recipe import blame, register
from jaxwrap.core.stage import Place, Stage, require_single
from jaxwrap.spaces.values import coerce, validate
from jaxwrap.stages.frames import warm_up


@register
def noop_reset(noop_max: int = 30, action: Any = 0) -> Stage:
    """Play `action` 1 to `noop_max` times after each reset. If that ends the episode, reset again.

    A single number stands for every element of the action.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.noop_reset(5))
    >>> 1 <= int(env.unwrap(env.reset(key)[0]).time) <= 5
    True
    """
    options.whole("noop_max", noop_max, least=0)
    return Stage(lambda env, place: NoopReset(env, place, noop_max, action), preprocesses=False)


class NoopReset(Wrapper):
    def __init__(self, env: Env, place: Place, noop_max: int, action: Any):
        require_single(env, "it steps the inner env")
        super().__init__(env)
        if isinstance(action, int | float):
            action = jax.tree.map(lambda leaf: np.full(leaf.shape, action), env.spec.action)
        if noop_max:
            with jax.ensure_compile_time_eval(), blame("pass an idle action= that the env takes"):
                validate(env.spec.action, coerce(env.spec.action, action))
        self.place, self.noop_max, self.action = place, noop_max, action

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        start = self.env.reset(key, params)
        if not self.noop_max:
            return start
        last = jax.random.randint(self.place.key(key), (), 0, self.noop_max)
        keys = jax.random.split(self.place.key(key, 1), self.noop_max + 1)
        action = coerce(self.spec.action, self.action)
        return warm_up(
            self.env, keys, start, lambda _: action, params, lambda index, _: index == last
        )
