"""Domain randomisation."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.pinned import Pinned
from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core.env import Action, Env, Params, TimeStep
from jaxwrap.core.settled import strong
from jaxwrap.core.stage import StageContext, require_single
from jaxwrap.core.wrapper import Layer, Stateful
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces.sampling import is_key
from jaxwrap.stages.base import SimulationStage, WrapperStage


@builtin
def randomize(fn: Callable[[chex.PRNGKey, Params], Params]) -> WrapperStage:
    """Give each episode of each environment its own params, `fn(key, params)`.

    >>> gravity = lambda key, params: params.replace(g=jax.random.uniform(key, minval=8, maxval=12))
    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.randomize(gravity), jw.vectorize(8))
    >>> env.reset(key)[1].observation.shape
    (8, 3)
    """
    return SimulationStage(lambda env, context: Randomized(env, context, fn))


class Randomized(Stateful):
    def __init__(self, env: Env, context: StageContext, fn: Callable):
        require_single(env, "it draws params for each episode")
        super().__init__(env)
        self.own_key, self.draw = context.key, context.once(lambda: _Draw(fn, env))
        self.spec = self.draw.spec
        if self.default_params is not None:
            jax.eval_shape(lambda key: self.reset(key), abstract_key())

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[Layer, TimeStep]:
        drawn = self.draw.pinned(self.own_key(key), params)
        inner, step = self.env.reset(key, drawn)
        return Layer(inner, drawn), step

    def step(
        self, key: chex.PRNGKey, state: Layer, action: Action, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        inner, step = self.env.step(key, state.inner, action, state.memory)
        return Layer(inner, state.memory), step


class _Draw:
    """The user's function, pinned, and the spec that holds for whatever it draws."""

    def __init__(self, fn: Callable, env: Env):
        self.spec, defaults = env.spec, env.default_params

        def draw(key: chex.PRNGKey, params: Params) -> Params:
            drawn = fn(key, defaults if params is None else params)
            if drawn is None:
                raise ValueError("fn(key, params) must return the new params")
            if params is None and (limit := env.spec.step_limit) and limit.param:
                frames = getattr(drawn, limit.param, None)
                is_drawn = isinstance(frames, jax.core.Tracer)
                self.spec = env.spec.replace(max_steps=limit.steps(None if is_drawn else frames))
            return jax.tree.map(lambda x: x if is_key(x) else strong(x, jnp.result_type(x)), drawn)

        self.pinned = Pinned(draw, "randomize's function")
        if defaults is not None:
            jax.eval_shape(self.pinned, abstract_key(), None)
            self.pinned.seal()
