"""Transforms: three pure functions, written for one environment and one observation."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, cast

import chex

from jaxwrap.core.env import Action, Env, TimeStep
from jaxwrap.core.hull import hull
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import Stage, StageContext, require_single
from jaxwrap.core.transformed import Memory, Transformed, TypedTransform
from jaxwrap.core.wrapper import inside_batching

SpecFn = Callable[[Spec], Spec]
ObsFn = Callable[[Spec, chex.PRNGKey, Memory, TimeStep], tuple[Memory, TimeStep]]
ActFn = Callable[[Spec, chex.PRNGKey, Memory, Action], tuple[Memory, Action]]


def same_spec(spec: Spec) -> Spec:
    return spec


def pass_through(spec: Spec, key: chex.PRNGKey, memory: Memory, value: Any) -> tuple[Memory, Any]:
    return memory, value


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Transform(Stage):
    """A `(spec_fn, obs_fn, act_fn)` triple. Each is the identity unless given.

    Args:
        spec_fn: `spec_fn(spec)` checks the inner spec and returns the agent's.
        obs_fn: `obs_fn(spec, key, memory, step)` returns `(memory, step)`. It gets the inner
            spec, and `memory=None` when an episode starts.
        act_fn: `act_fn(spec, key, memory, action)` returns `(memory, action)`.
        inverse_act_fn: Like `act_fn`, but from the env's action to the agent's, for recorded
            actions. It leaves the memory as `act_fn` would.
        deployed: For one that draws at random, the transform whose `obs_fn` and `act_fn` take
            over in `jw.deployed`. With `jw.Transform()` it is gone, but for its `spec_fn`.

    >>> def velocity(spec, key, previous, step):
    ...     previous = step.observation if previous is None else previous
    ...     return step.observation, step.replace(observation=step.observation - previous)
    >>> change = jw.Transform(lambda spec: spec.replace(observation=jw.Box(shape=(4,))), velocity)
    >>> jw.pipe(jw.make("CartPole-v1"), change).reset(key)[1].observation.tolist()
    [0.0, 0.0, 0.0, 0.0]
    """

    spec_fn: SpecFn = same_spec
    obs_fn: ObsFn = pass_through
    act_fn: ActFn = pass_through
    _: dataclasses.KW_ONLY
    inverse_act_fn: ActFn | None = None
    deployed: "Transform | None" = None

    _is_replaced = False

    def __post_init__(self) -> None:
        if not isinstance(self.deployed, Transform | None):
            raise TypeError(f"deployed must be a jw.Transform, got {self.deployed!r}")
        if self.inverse_act_fn in (None, pass_through):
            inverse = pass_through if self.act_fn is pass_through else None
            object.__setattr__(self, "inverse_act_fn", inverse)

    @property
    def links(self) -> Sequence["Transform"]:
        """The transforms that it is a chain of, innermost first."""
        return (self,)

    def as_deployed(self) -> "Transform":
        """What it becomes for a policy in use. Its `spec_fn` refuses it if it would still draw."""
        if (steady := self.deployed or self) is self and self.is_certain:
            return self

        def spec_fn(spec: Spec) -> Spec:
            typed = TypedTransform((self.spec_fn, steady.obs_fn, steady.act_fn), spec)
            if typed.draws():
                raise ValueError(
                    "it draws at random, and a deployed transform must not; say what it becomes "
                    "with jw.Transform(..., deployed=), where jw.Transform() stands for nothing"
                )
            return typed.outer

        functions = {name: getattr(steady, name) for name in ("obs_fn", "act_fn", "inverse_act_fn")}
        return self.with_fields(
            spec_fn=spec_fn,
            deployed=None,
            _is_replaced=self._is_replaced or steady is not self,
            **functions,
        )

    def wrap(self, env: Env, context: StageContext) -> Env:
        build = functools.partial(TypedTransform, self, env.spec, pin=not self.is_certain)
        typed = context.once(build)
        if typed.inner != env.spec:  # a stage was added inside it
            typed.require_unchanged()
            typed = build()
        if typed.changes_flags:
            require_single(env, "it changes when episodes end")
        return inside_batching(env, lambda inner: Transformed(inner, typed, context))

    def without_env(self, context: StageContext) -> Self:
        for typed in context.traced:
            typed.require_unchanged()
        return self

    def spanning(self, variants: Sequence[Stage]) -> "Transform":
        spec_fns = [cast(Transform, variant).spec_fn for variant in variants]
        return self.with_fields(
            spec_fn=lambda spec: hull([fn(spec).inheriting(spec) for fn in spec_fns])
        )

    def __iter__(self) -> Iterator[Callable]:
        return iter((self.spec_fn, self.obs_fn, self.act_fn))

    def __repr__(self) -> str:
        if self.recipe:
            return f"deployed({self.recipe.text()})" if self._is_replaced else self.recipe.text()
        own = [fn for fn in self if fn not in (same_spec, pass_through)]
        names = [getattr(fn, "__qualname__", type(fn).__name__).split(".<locals>.") for fn in own]
        if names and len(names[0]) > 1:  # made by a factory, whose name says more
            return f"Transform(from {names[0][-2]})"
        return f"Transform({', '.join(name[-1] for name in names)})"
