"""Domain randomisation."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core.env import Action, Env, Layer, Params, Stateful, TimeStep
from jaxwrap.core.recipe import register
from jaxwrap.core.settled import strong
from jaxwrap.core.stage import Place, Stage, require_single
from jaxwrap.spaces.sampling import is_key


@register
def randomize(fn: Callable[[chex.PRNGKey, Params], Params]) -> Stage:
    """Give each episode of each environment its own params, `fn(key, params)`.

    >>> gravity = lambda key, params: params.replace(g=jax.random.uniform(key, minval=8, maxval=12))
    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.randomize(gravity), jw.vectorize(8))
    >>> env.reset(key)[1].observation.shape
    (8, 3)
    """
    return Stage(lambda env, place: Randomized(env, place, fn), preprocesses=False)


class Randomized(Stateful):
    def __init__(self, env: Env, place: Place, fn: Callable):
        require_single(env, "it draws params for each episode")
        super().__init__(env)
        self.place, self.fn = place, fn
        if self.default_params is not None:
            jax.eval_shape(lambda key: self.reset(key), abstract_key())

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[Layer, TimeStep]:
        drawn = self.fn(self.place.key(key), self.default_params if params is None else params)
        if drawn is None:
            raise ValueError("fn(key, params) must return the new params")
        drawn = jax.tree.map(lambda x: x if is_key(x) else strong(x, jnp.result_type(x)), drawn)
        inner, step = self.env.reset(key, drawn)
        return Layer(inner, drawn), step

    def step(
        self, key: chex.PRNGKey, state: Layer, action: Action, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        inner, step = self.env.step(key, state.inner, action, state.memory)
        return Layer(inner, state.memory), step
