"""Normalising with statistics that the whole batch shares."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization, struct

from jaxwrap.core import options
from jaxwrap.core.env import Action, Env, Params, State, TimeStep, where_masked
from jaxwrap.core.errors import NeedsBatch
from jaxwrap.core.recipe import Recipe
from jaxwrap.core.settled import difference
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import Settings, Stage, StageContext
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.core.wrapper import Layer, Stateful
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.registry import builtin_with
from jaxwrap.pipeline.state import nodes
from jaxwrap.spaces import Box
from jaxwrap.spaces.bounds import float_for
from jaxwrap.spaces.fields import NUMBERS, Field, Fields, resolve
from jaxwrap.stages.base import CallableStage
from jaxwrap.stages.moments import Moments
from jaxwrap.stages.pooling import Pool, living
from jaxwrap.transforms.leafwise import update_spaces, update_values

_EPSILON = 1e-8

Statistics = dict[str, dict[str, Moments]]
"""Moments by stage name, then by field path, such as `"observation/joints"`."""


@builtin_with(incidental=("frozen",))
def normalize_observation(
    clip: float | None = 10.0, *, fields: Fields = None, frozen: bool = False
) -> CallableStage:
    """Subtract a running mean, divide by a running standard deviation, and clip.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(64), jw.normalize_observation())
    >>> round(float(env.reset(key)[1].observation.std()), 3)
    1.0
    """
    return _Normalizer("observation", fields, clip, None, frozen)


@builtin_with(incidental=("frozen",))
def normalize_reward(
    gamma: float = 0.99, clip: float | None = 10.0, *, frozen: bool = False
) -> CallableStage:
    """Divide rewards by the running standard deviation of their discounted sum, and clip.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.vectorize(64), jw.normalize_reward()).spec.reward
    Box(-10, 10, (), float32)
    """
    options.fraction("gamma", gamma)
    return _Normalizer("reward", None, clip, gamma, frozen)


def statistics(state: State) -> Statistics:
    """The running statistics in a pipeline's state: a small pytree, whatever the batch size.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(64), jw.normalize_observation())
    >>> jw.statistics(env.reset(key)[0])["normalize_observation"]["observation"].count.tolist()
    [64.0, 64.0, 64.0, 64.0]
    """
    if not (found := nodes(state, _Tracked)):
        raise ValueError(
            "this has no running statistics; pass the state of a pipeline that has "
            "normalize_observation or normalize_reward"
        )
    return {tracked.name: tracked.moments for tracked in found}


def freeze(env: Env) -> Pipeline:
    """The same pipeline, but its statistics never change. Give them to `reset`.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(64), jw.normalize_observation())
    >>> saved = jw.statistics(env.reset(key)[0])
    >>> state, step = jw.freeze(env).reset(key, statistics=saved)
    >>> state, step = jw.freeze(env).step(key, state, env.sample_action(key))
    >>> float(jw.statistics(state)["normalize_observation"]["observation"].count[0])
    64.0
    """
    env = pipe(env)
    return env.cached(freeze, lambda: env.given(Settings(frozen=True)))


class _Tracked(struct.PyTreeNode):
    moments: dict[str, Moments]
    returns: list[jax.Array] | None
    name: str = struct.field(pytree_node=False)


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
        return _Normalized(env, self, context.name)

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
                x = centred * scale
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


class _Normalized(Stateful):
    def __init__(self, env: Env, normalizer: _Normalizer, name: str):
        if env.num_envs is None:
            raise NeedsBatch(
                "its statistics span a batch (of one, if you like), so it goes after vectorize"
            )
        super().__init__(env)
        self.normalizer, self.name = normalizer, name
        self.spec = normalizer.spec_fn(env.spec)
        self.chosen = normalizer.chosen(env.spec)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[Layer, TimeStep]:
        moments = self.normalizer.moments(self.env.spec, self.name)
        return self._begin(moments, *self.env.reset(key, params))

    def restart(
        self, key: chex.PRNGKey, ended: Layer, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        return self._begin(ended.memory.moments, *self.env.restart(key, ended.inner, params))

    def reset_masked(
        self, key: chex.PRNGKey, state: Layer, mask: jax.Array, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        inner, step = self.env.reset_masked(key, state.inner, mask, params)
        if self.normalizer.gamma is None:
            return Layer(inner, state.memory), self._normalized(state.memory, step)
        fresh, step = self._begin(state.memory.moments, inner, step)
        return Layer(inner, where_masked(mask, fresh.memory, state.memory)), step

    def _begin(
        self, moments: dict[str, Moments], inner: State, step: TimeStep
    ) -> tuple[Layer, TimeStep]:
        if self.normalizer.gamma is None:
            return self._observe(inner, _Tracked(moments, None, self.name), step)
        reward = jax.tree.map(
            lambda x: jnp.zeros(self.batch_shape + x.shape, x.dtype), self.spec.reward
        )
        tracked = _Tracked(moments, jax.tree.leaves(reward), self.name)
        return Layer(inner, tracked), step.replace(reward=reward)

    def step(
        self, key: chex.PRNGKey, state: Layer, action: Action, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        inner, step = self.env.step(key, state.inner, action, params)
        finish = self._observe if self.normalizer.gamma is None else self._reward
        return finish(inner, state.memory, step)

    def _observe(self, inner: State, tracked: _Tracked, step: TimeStep) -> tuple[Layer, TimeStep]:
        tracked = self._update(
            tracked, jax.tree.leaves(step.observation), living(self.env.spec, step.observation)
        )
        return Layer(inner, tracked), self._normalized(tracked, step)

    def _normalized(self, tracked: _Tracked, step: TimeStep) -> TimeStep:
        final = None if step.final is None else self._apply(tracked, step.final)
        return step.replace(observation=self._apply(tracked, step.observation), final=final)

    def _reward(self, inner: State, tracked: _Tracked, step: TimeStep) -> tuple[Layer, TimeStep]:
        rewards, gamma = jax.tree.leaves(step.reward), cast(float, self.normalizer.gamma)
        returns = [
            (gamma * total + reward).astype(total.dtype)
            for total, reward in zip(tracked.returns or [], rewards)
        ]
        alive = living(self.env.spec, step.final_observation)
        # When an episode terminates no agent is alive, but each gets its last reward.
        tracked = self._update(
            tracked, returns, None if alive is None else alive | step.done[:, None]
        )
        # One NaN reward must not keep the rest of its episode out of the statistics.
        keep = jax.vmap(lambda done, total: jnp.where(done | ~jnp.isfinite(total), 0, total))
        tracked = tracked.replace(returns=[keep(step.done, total) for total in returns])
        return Layer(inner, tracked), step.replace(reward=self._apply(tracked, step.reward))

    def _update(
        self, tracked: _Tracked, leaves: list[jax.Array], alive: jax.Array | None
    ) -> _Tracked:
        if self.normalizer.frozen:
            return tracked
        moments = {}
        for name, field in self.chosen.items():
            pool = Pool(self.env.spec, self.normalizer.part, field)
            moments[name] = tracked.moments[name].update(
                *pool.samples(leaves[field.position], alive)
            )
        return tracked.replace(moments=moments)

    def _apply(self, tracked: _Tracked, value: Any) -> Any:
        return self.normalizer.apply(self.env.spec, tracked.moments, value)
