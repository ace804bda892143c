"""Normalising with statistics that the whole batch shares."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization

from jaxwrap._compiler.tracing import abstract_key
from jaxwrap.core import options
from jaxwrap.core.env import Env, State, TimeStep
from jaxwrap.core.recipe import Recipe
from jaxwrap.core.settled import difference
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import Settings, Stage, StageContext
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.core.tunable import fitted_values, ranging
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.registry import builtin_with
from jaxwrap.pipeline.sharding import on_automatic_axes
from jaxwrap.pipeline.state import nodes
from jaxwrap.spaces import Box
from jaxwrap.spaces.bounds import float_for
from jaxwrap.spaces.fields import NUMBERS, Field, Fields, resolve
from jaxwrap.stages.base import CallableStage
from jaxwrap.stages.moments import Moments, scaled
from jaxwrap.stages.normalized import Normalized, Tracked
from jaxwrap.stages.pooling import Pool
from jaxwrap.transforms.leafwise import update_spaces, update_values

_EPSILON = 1e-8


@builtin_with(incidental=("frozen",))
def normalize_observation(
    clip: float | None = 10.0, *, fields: Fields = None, frozen: bool = False
) -> CallableStage:
    """Subtract a running mean, divide by a running standard deviation, and clip.

    It goes after `vectorize`, and keeps one mean and variance for the whole batch.

    Args:
        clip: The largest size of a result, or `None` for no clip.
        fields: What to normalise; by default every leaf that suits it.
        frozen: Whether the statistics never change, as after `freeze`.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(64), jw.normalize_observation())
    >>> round(float(env.reset(key)[1].observation.std()), 3)
    1.0
    """
    return _Normalizer("observation", fields, clip, None, frozen)


@builtin_with(incidental=("frozen",), tunables={"gamma": ranging(0, 1)})
def normalize_reward(
    gamma: float = 0.99, clip: float | None = 10.0, *, frozen: bool = False
) -> CallableStage:
    """Divide rewards by the running standard deviation of their discounted sum, and clip.

    It goes after `vectorize`.

    Args:
        gamma: The discount of that sum.
        clip: The largest size of a result, or `None` for no clip.
        frozen: Whether the statistics never change, as after `freeze`.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.vectorize(64), jw.normalize_reward()).spec.reward
    Box(-10, 10, (), float32)
    """
    options.fraction("gamma", gamma)
    return _Normalizer("reward", None, clip, gamma, frozen)


def freeze(env: Env) -> Pipeline:
    """The same pipeline, but its statistics never change. Give them to `reset`.

    Args:
        env: A pipeline with normalisers.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(64), jw.normalize_observation())
    >>> saved = jw.statistics(env.reset(key)[0])
    >>> state, step = jw.freeze(env).reset(key, statistics=saved)
    >>> state, step = jw.freeze(env).step(key, state, env.sample_action(key))
    >>> float(jw.statistics(state)["normalize_observation"]["observation"].count[0])
    64.0
    """
    env = pipe(env)
    return env.cached(freeze, lambda: _frozen(env))


def _frozen(env: Pipeline) -> Pipeline:
    def start(key: chex.PRNGKey, tuned: dict) -> State:
        return env.given(Settings(tuned=tuned or None)).runner.reset(key)[0]

    frozen, defaults = env.given(Settings(frozen=True)), fitted_values(env.tunables, None)
    state = jax.eval_shape(on_automatic_axes(env, start), abstract_key(), defaults)
    if len({each.name for each in nodes(state, Tracked)}) > sum(
        stage.needs_statistics for stage in frozen.stages
    ):
        raise ValueError(
            "a normaliser is inside an env or a wrapper of your own, where it cannot be held "
            "still; give it to jw.pipe as a stage"
        )
    return frozen


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Normalizer(CallableStage):
    """Which fields are normalised and how, and the `saved` statistics to start from."""

    part: str
    fields: Fields
    clip: float | None
    gamma: float | None
    frozen: bool
    saved: Mapping | None = None
    widest_clip: float | None = None
    """Of all the values of a tunable `clip`."""

    def __post_init__(self) -> None:
        if self.clip is None or options.is_tuned(self.clip):
            return
        if not (isinstance(self.clip, int | float) and self.clip > 0):
            raise ValueError(f"clip must be positive, or None for no clipping; got {self.clip!r}")

    def wrap(self, env: Env, context: StageContext) -> Env:
        return Normalized(env, self, context.name)

    def given(self, settings: Settings) -> Stage:
        stage = self
        if settings.frozen and not self.frozen and self.recipe:
            is_plain = not options.is_tuned([self.clip, self.gamma])
            stage = self.recipe.build(frozen=True) if is_plain else self.with_fields(frozen=True)
        return (
            stage if settings.statistics is None else stage.with_fields(saved=settings.statistics)
        )

    def spanning(self, variants: Sequence[Stage]) -> Stage:
        clips = [cast(_Normalizer, variant).clip for variant in variants]
        if options.is_tuned(clips):
            raise ValueError(f"the bounds of the {self.part} depend on it")
        return self.with_fields(widest_clip=max(clip or np.inf for clip in clips))

    @property
    def needs_statistics(self) -> bool:
        return self.frozen and self.saved is None

    def with_recipe(self, recipe: Recipe) -> Stage:
        # Its statistics keep their name, whatever factory returns it.
        return self if self.recipe else super().with_recipe(recipe)

    def chosen(self, spec: Spec) -> dict[str, Field]:
        fields = resolve(getattr(spec, self.part), self.fields, NUMBERS, blocks=True)
        return {f"{self.part}/{field.path}".rstrip("/"): field for field in fields}

    def spec_fn(self, spec: Spec) -> Spec:
        def outer(field: Field) -> Box:
            limit = self.widest_clip or self.clip or np.inf
            dtype, mask = float_for(field.space.dtype), field.selected
            low, high = (bound.astype(dtype) for bound in field.space.bounds)
            low, high = np.where(mask, -limit, low), np.where(mask, limit, high)
            unpadded = Pool(spec, self.part, field).unpadded
            return Box(unpadded(low, np), unpadded(high, np), field.space.shape, dtype)

        space = update_spaces(getattr(spec, self.part), self.chosen(spec).values(), outer)
        return spec.replace(**{self.part: space})

    def apply(self, spec: Spec, moments: dict[str, Moments], value: Any) -> Any:
        """Normalise a value that has any leading dimensions."""
        chosen = [field._replace(option=moments[name]) for name, field in self.chosen(spec).items()]

        def normalized(field: Field, x: jax.Array) -> jax.Array:
            raw, pool = x.astype(field.option.mean.dtype), Pool(spec, self.part, field)
            mean, scale = map(pool.spread, (field.option.mean, field.option.scale(_EPSILON)))
            with jax.numpy_rank_promotion("allow"):
                centred = raw - mean if self.gamma is None else raw
                x = scaled(centred, jnp.broadcast_to(scale, centred.shape))
                x = x if self.clip is None else jnp.clip(x, -self.clip, self.clip).astype(x.dtype)
                return pool.unpadded(x if field.mask is None else jnp.where(field.mask, x, raw))

        return update_values(getattr(spec, self.part), value, chosen, normalized)

    def moments(self, spec: Spec, name: str) -> dict[str, Moments]:
        """The moments to start from. Saved ones may be the plain dicts of a checkpoint."""
        empty = {
            path: Moments.empty(Pool(spec, self.part, field).space)
            for path, field in self.chosen(spec).items()
        }
        if self.saved is None:
            return empty
        if not isinstance(self.saved, Mapping) or name not in self.saved:
            raise ValueError(
                f"the statistics have no entry {name!r}; pass jw.statistics(state) "
                "from a pipeline that has this stage"
            )
        given = {
            path: moments if isinstance(moments, Mapping) else vars(moments)
            for path, moments in self.saved[name].items()
        }
        saved = jax.tree.map(jnp.asarray, given, is_leaf=lambda node: isinstance(node, list))
        if problem := difference(serialization.to_state_dict(empty), saved):
            raise ValueError(
                f"the statistics of {name} do not fit: {problem}. Use the stages that "
                "came before it in training, and statistics without a seed axis"
            )
        restored = serialization.from_state_dict(empty, saved)
        return jax.tree.map(lambda new, old: new.astype(old.dtype), restored, empty)

    def without_env(self, context: StageContext) -> Transform:
        if self.saved is None:
            raise ValueError(f"{self} needs statistics=jw.statistics(state)")

        def spec_fn(spec: Spec) -> Spec:
            jax.eval_shape(lambda: self.moments(spec, context.name))
            return self.spec_fn(spec)

        def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
            value = self.apply(spec, self.moments(spec, context.name), getattr(step, self.part))
            return memory, step.replace(**{self.part: value})

        return Transform(spec_fn, obs_fn)
