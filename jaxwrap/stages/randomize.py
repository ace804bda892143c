"""Domain randomisation."""

import dataclasses
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.pinned import Pinned
from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.errors import Privileged
from jaxwrap.core.model import fitted_model, has_model
from jaxwrap.core.settled import strong
from jaxwrap.core.stage import Settings, Stage, StageContext, require_new_games, require_single
from jaxwrap.core.wrapper import Layer, Stateful
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import infer
from jaxwrap.spaces.paths import beside, insert, split_path
from jaxwrap.spaces.sampling import is_key
from jaxwrap.stages.base import CallableStage
from jaxwrap.stages.model_changes import ModelChanges


@builtin
def randomize(
    fn: Callable[[chex.PRNGKey, Params], Params], into: str | None = None
) -> CallableStage:
    """Give each episode of each environment its own params.

    Of a Brax or Playground model, only the arrays that `fn` makes are stored for each env.

    The draw lasts for the episode. Its input is the `params` of the call that starts the episode,
    so give yours to both `reset` and `step`.

    Args:
        fn: `fn(key, params)` returns the episode's params. With `into`, `(params, shown)`.
        into: Where `shown` goes for the whole episode, as in `"info/level"` or
            `"observation/physics"`.

    >>> def gravity(key, params):
    ...     g = jax.random.uniform(key, minval=8, maxval=12)
    ...     return params.replace(g=g), g
    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.randomize(gravity, "info/g"), jw.vectorize(8))
    >>> env.reset(key)[1].info["g"].shape
    (8,)
    """
    path = None if into is None else split_path(into)
    if path is not None and (path[0] not in ("observation", "info") or len(path) < 2):
        raise ValueError(f"into must be like 'info/level' or 'observation/physics', got {into!r}")
    return _Randomize(fn, path)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Randomize(CallableStage):
    fn: Callable
    into: list[str] | None
    same_draw: bool = False

    def wrap(self, env: Env, context: StageContext) -> Env:
        require_single(env, "it draws params for each episode")
        require_new_games(env, "it would change the params")
        draw = context.once(lambda: _Draw(self.fn, self.into, env))
        return (_SameDraw if self.same_draw else Randomized)(env, context, draw)

    def without_env(self, context: StageContext) -> None:
        if self.into and self.into[0] == "observation":
            raise Privileged(self.into[1:])

    def given(self, settings: Settings) -> Stage:
        return self.with_fields(same_draw=True) if settings.same_draw else self


class _Draw:
    """The user's function, pinned, and the spec that holds for whatever it draws."""

    def __init__(self, fn: Callable, into: list[str] | None, env: Env):
        self.spec, self.into, defaults = env.spec, into, env.default_params

        def checked(key: chex.PRNGKey, params: Params) -> Any:
            result = fn(key, params)
            if into and not (type(result) is tuple and len(result) == 2):
                raise ValueError("with into=, fn(key, params) must return (params, shown)")
            if self.params_in(result) is None:
                raise ValueError("fn(key, params) must return the new params")
            return result

        self.changes = None
        if has_model(env):
            self.changes = ModelChanges(lambda *args: self.params_in(checked(*args)), defaults)
            if env.check_model_changes:
                env.check_model_changes(self.changes.made)

        def draw(key: chex.PRNGKey, params: Params) -> Any:
            result = checked(key, self._given(defaults, params))
            drawn = self.params_in(result)
            if params is None and (limit := env.spec.step_limit) and limit.param:
                frames = getattr(drawn, limit.param, None)
                is_drawn = isinstance(frames, jax.core.Tracer)
                self.spec = env.spec.replace(max_steps=limit.steps(None if is_drawn else frames))
            if self.changes:
                result = (self.changes.of(drawn), result[1]) if into else self.changes.of(drawn)
            return jax.tree.map(lambda x: x if is_key(x) else strong(x, jnp.result_type(x)), result)

        self.pinned = Pinned(draw, "randomize's function")
        if defaults is not None or into:
            result = jax.eval_shape(self.pinned, abstract_key(), None)
            self.pinned.seal()
            if into:
                self.spec = self.showing(self.spec, (None, infer(result[1])))

    def _given(self, defaults: Params, params: Params) -> Params:
        if params is None:
            return defaults
        return fitted_model(defaults, params) if self.changes else params

    def params_in(self, result: Any) -> Params:
        return result[0] if self.into else result

    def episode_params(self, stored: Any, params: Params) -> Params:
        drawn = self.params_in(stored)
        return self.changes.applied(drawn, params) if self.changes else drawn

    def showing(self, target: Any, result: Any) -> Any:
        """A step or a spec, with what is to be shown of a draw."""
        if not self.into:
            return target
        part, *path = self.into
        put = beside if part == "observation" else insert
        return target.replace(**{part: put(getattr(target, part), path, result[1])})


class Randomized(Stateful):
    def __init__(self, env: Env, context: StageContext, draw: _Draw):
        super().__init__(env)
        self.own_key, self.draw, self.spec = context.key, draw, draw.spec
        if self.default_params is not None:
            jax.eval_shape(lambda key: self.reset(key), abstract_key())

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[Layer, TimeStep]:
        drawn = self.draw.pinned(self.own_key(key), params)
        return self._under(drawn, params, self.env.reset, key)

    def step(
        self, key: chex.PRNGKey, state: Layer, action: Action, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        return self._under(state.memory, params, self.env.step, key, state.inner, action)

    def _under(
        self, drawn: Any, params: Params, method: Callable, *args: State
    ) -> tuple[Layer, TimeStep]:
        inner, step = method(*args, self.draw.episode_params(drawn, params))
        return Layer(inner, drawn), self.draw.showing(step, drawn)


class _SameDraw(Randomized):
    """For the later episodes of a trial."""

    def restart(
        self, key: chex.PRNGKey, ended: Layer, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        return self._under(ended.memory, params, self.env.restart, key, ended.inner)
