"""A stage with tunable options. Its factory is called again with each trace's values."""

import contextvars
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap._compiler.pinned import Rebuildable
from jaxwrap.core.env import Env
from jaxwrap.core.errors import Misplaced
from jaxwrap.core.recipe import Recipe
from jaxwrap.core.stage import Settings, Stage, StageContext
from jaxwrap.core.tunable import Tunable
from jaxwrap.pipeline.links import structure_of
from jaxwrap.pipeline.pipeline import Pipeline

INJECTING = contextvars.ContextVar("injecting", default=False)
"""Whether a factory is being called with the values of tunables, which are JAX arrays."""

_MOST_RANGES = 6

Values = Mapping[str, Any]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TunedStage(Stage):
    """`factory(values)` is the stage for some values of `options`, and `plain` at the defaults."""

    factory: Callable[[Values], Any]
    options: tuple[Tunable, ...]
    plain: Stage
    settings: Settings = dataclasses.field(default_factory=Settings)

    def __post_init__(self) -> None:
        if not isinstance(self.plain, Stage) or self.plain.parts != (self.plain,):
            raise TypeError(
                f"{self.options[0]} must be an option of one stage. For an env's numbers use "
                "params, and give a normaliser its tunable directly"
            )
        if sum(_has_range(option) for option in self.options) > _MOST_RANGES:
            raise ValueError(f"a stage takes at most {_MOST_RANGES} tunables that have a range")

    def with_recipe(self, recipe: Recipe) -> Stage:
        # Another factory that returns it names the stage inside too, as it would a plain one.
        if self.recipe is None:
            return super().with_recipe(recipe)
        renamed = dataclasses.replace(self, plain=self.plain.with_recipe(recipe))
        return Stage.with_recipe(renamed, recipe)

    def wrap(self, env: Env, context: StageContext) -> Env:
        is_first = not context.traced
        if is_first:
            self._require_traceable(env, context)
        values = self._values()  # made again, they could be typed with another mesh
        runner = self._wrapped(env, context, values)

        def again() -> Hashable:
            return structure_of(self._wrapped(env, context, values))

        first = context.once(lambda: Rebuildable(repr(self), lambda: structure_of(runner), again))
        if not is_first and not (self.recipe and self.recipe.is_certain):
            first.require_unchanged()
        return runner

    def without_env(self, context: StageContext) -> Stage | None:
        for first in context.traced:
            first.require_unchanged()
        return self._spanning(self._values()).without_env(StageContext(context.name))

    def given(self, settings: Settings) -> Stage:
        if self.plain.given(settings) is self.plain and settings.tuned is None:
            return self
        if settings.frozen and self.recipe and self.recipe.factory.built_in:
            return self.recipe.build(frozen=True)
        changes = {k: v for k, v in settings._asdict().items() if v is not None and v is not False}
        return self.with_fields(settings=self.settings._replace(**changes))

    @property
    def name(self) -> str:
        return self.plain.name

    @property
    def shown(self) -> bool:
        return self.plain.shown

    @property
    def tunables(self) -> tuple[Tunable, ...]:
        return (*self.options, *self.plain.tunables) if self.settings.tuned is None else ()

    @property
    def needs_statistics(self) -> bool:
        return self.plain.given(self.settings).needs_statistics

    def _values(self) -> Values:
        """JAX arrays, by which a built-in knows that an option is not fixed."""

        def value(option: Tunable) -> jax.Array:
            given = (self.settings.tuned or {}).get(option.name, option.default)
            if isinstance(given, jax.Array):
                return given
            with jax.core.eval_context():
                return jnp.asarray(option.fitted(given))

        return {option.name: value(option) for option in self.options}

    def _at(self, values: Values) -> Stage:
        return _injecting(self.factory, values).given(self.settings)

    def _spanning(self, values: Values, use_high: bool = True) -> Stage:
        """The stage for `values`, with a spec that holds over the options' ranges."""

        def ends(option: Tunable) -> list:
            known: list = [option.low, option.default, option.high] if _has_range(option) else []
            if not known and use_high and option.high is not None:
                known = [option.high]  # enough for a time limit
            return [np.array(option.fitted(end)) for end in known] or [values[option.name]]

        names = [option.name for option in self.options]
        corners = itertools.product(*map(ends, self.options))
        return self._at(values).spanning([self._at(dict(zip(names, each))) for each in corners])

    def _wrapped(
        self, env: Env, context: StageContext, values: Values, use_high: bool = True
    ) -> Env:
        # A context of its own, or the values of the first trace would be kept.
        own = StageContext(context.name, context.below)
        runner = _injecting(self._spanning(values, use_high).wrap, env, own)
        if not isinstance(runner, Pipeline):
            return runner
        added = runner.stages[len(context.below.stages) :]
        if any(stage.tunables or stage.has_statistics for stage in added):
            raise ValueError("it adds a normaliser or a tunable; give that to pipe by itself")
        return runner.runner

    def _require_traceable(self, env: Env, context: StageContext) -> None:
        def build(values: Values) -> None:
            self._wrapped(env, context, values, use_high=False)

        self.plain.wrap(env, StageContext(context.name, context.below))  # for its own errors
        try:
            jax.eval_shape(build, self._values())
        except Misplaced:
            raise
        except (TypeError, ValueError) as error:
            open_ended = [repr(x.name) for x in self.options if not _has_range(x)]
            remedy = (
                f"If it moves a space's bounds, give {' and '.join(open_ended)} low= and high=. "
            )
            raise ValueError(
                f"it needs a fixed number where it has a tunable ({str(error).splitlines()[0]}). "
                f"{remedy if open_ended else ''}An option that sets a shape cannot be tuned"
            ) from error


def _injecting(fn: Callable[..., Any], *args: Any) -> Any:
    context = contextvars.copy_context()
    context.run(INJECTING.set, True)
    return context.run(fn, *args)


def _has_range(option: Tunable) -> bool:
    return option.low is not None and option.high is not None
