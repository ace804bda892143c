"""Starting each episode after a random number of idle steps."""

from typing import Any

import chex
import jax
import numpy as np

from jaxwrap.core import options
from jaxwrap.core.env import Env, Params, State, TimeStep
from jaxwrap.core.errors import blame
from jaxwrap.core.stage import StageContext, require_new_games, require_single
from jaxwrap.core.wrapper import Wrapper
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Space
from jaxwrap.spaces.values import coerce, validate
from jaxwrap.stages.base import SimulationStage, WrapperStage
from jaxwrap.stages.console import IDLE, console_of
from jaxwrap.stages.frames import MOST_FRAMES, warm_up


@builtin
def noop_reset(noop_max: int = 30, action: Any = None) -> WrapperStage:
    """Play `action` 1 to `noop_max` times after each reset. If that ends the episode, reset again.

    Args:
        noop_max: The most idle steps.
        action: The idle action; a single number stands for every element. By default it is
            zero, or the one named `"NOOP"` if the env names its actions.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.noop_reset(5))
    >>> 1 <= int(env.unwrap(env.reset(key)[0]).time) <= 5
    True
    """
    options.whole("noop_max", noop_max, least=0, most=MOST_FRAMES)
    return SimulationStage(lambda env, context: NoopReset(env, context, noop_max, action))


class NoopReset(Wrapper):
    def __init__(self, env: Env, context: StageContext, noop_max: int, action: Any = None):
        require_single(env, "it steps the inner env")
        super().__init__(env)
        self.own_key, self.noop_max = context.key, noop_max
        if noop_max:
            require_new_games(env, "it would idle")
            self.action = _idle(env) if action is None else _checked(env.spec.action, action)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        start = self.env.reset(key, params)
        if not self.noop_max:
            return start
        last = jax.random.randint(self.own_key(key), (), 0, self.noop_max)
        keys = jax.random.split(self.own_key(key, 1), self.noop_max + 1)
        action = coerce(self.spec.action, self.action)
        return warm_up(
            self.env, keys, start, lambda _: action, params, lambda index, _: index == last
        )


def _idle(env: Env) -> Any:
    names = env.action_meanings
    if "NOOP" in names or "FIRE" not in names[:1]:
        return _checked(env.spec.action, names.index("NOOP") if "NOOP" in names else 0)
    if console_of(env) is None:
        raise ValueError(
            "this game has no NOOP, and its action 0 is FIRE; put this stage right after "
            "jw.make, where it can still idle, or pass noop_max=0"
        )
    return IDLE


def _checked(space: Space, action: Any) -> Any:
    if isinstance(action, int | float):
        action = jax.tree.map(lambda leaf: np.full(leaf.shape, action), space)
    with jax.ensure_compile_time_eval(), blame("pass an idle action= that the env takes"):
        validate(space, coerce(space, action))
    return action
