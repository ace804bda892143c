"""The running statistics of a batch, and the wrapper that keeps them."""

import collections
from typing import Any, cast

import chex
import jax
import jax.numpy as jnp
from flax import struct

from jaxwrap.core.env import Action, Env, Params, State, TimeStep, where_masked
from jaxwrap.core.errors import NeedsBatch
from jaxwrap.core.wrapper import Layer, Stateful
from jaxwrap.pipeline.state import nodes
from jaxwrap.stages.moments import Moments, update_together
from jaxwrap.stages.pooling import Pool, living

Statistics = dict[str, dict[str, Moments]]
"""Moments by stage name, then by field path, such as `"observation/joints"`."""

# Leaves of up to this many elements cost less to copy into one array than to sum one by one.
_SMALL = 64


def statistics(state: State) -> Statistics:
    """The running statistics in a pipeline's state: a small pytree, whatever the batch size.

    Args:
        state: That of a pipeline with normalisers.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(64), jw.normalize_observation())
    >>> jw.statistics(env.reset(key)[0])["normalize_observation"]["observation"].count.tolist()
    [64.0, 64.0, 64.0, 64.0]
    """
    if not (found := nodes(state, Tracked)):
        raise ValueError(
            "this has no running statistics; pass the state of a pipeline that has "
            "normalize_observation or normalize_reward"
        )
    return {tracked.name: tracked.moments for tracked in found}


class Tracked(struct.PyTreeNode):
    moments: dict[str, Moments]
    returns: list[jax.Array] | None
    name: str = struct.field(pytree_node=False)


class Normalized(Stateful):
    """Updates the statistics in each step, and has the stage `normalizer` apply them."""

    def __init__(self, env: Env, normalizer: Any, name: str):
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
            return self._observe(inner, Tracked(moments, None, self.name), step, slice(None))
        reward = jax.tree.map(
            lambda x: jnp.zeros(self.batch_shape + x.shape, x.dtype), self.spec.reward
        )
        tracked = Tracked(moments, jax.tree.leaves(reward), self.name)
        return Layer(inner, tracked), step.replace(reward=reward)

    def step(
        self, key: chex.PRNGKey, state: Layer, action: Action, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        inner, step = self.env.step(key, state.inner, action, params)
        if self.normalizer.gamma is None:
            return self._observe(inner, state.memory, step, None)
        return self._reward(inner, state.memory, step)

    def _observe(
        self, inner: State, tracked: Tracked, step: TimeStep, guide: slice | None
    ) -> tuple[Layer, TimeStep]:
        tracked = self._update(tracked, jax.tree.leaves(step.observation), step, guide)
        return Layer(inner, tracked), self._normalized(tracked, step)

    def _normalized(self, tracked: Tracked, step: TimeStep) -> TimeStep:
        final = None if step.final is None else self._apply(tracked, step.final)
        return step.replace(observation=self._apply(tracked, step.observation), final=final)

    def _reward(self, inner: State, tracked: Tracked, step: TimeStep) -> tuple[Layer, TimeStep]:
        rewards, gamma = jax.tree.leaves(step.reward), cast(float, self.normalizer.gamma)
        returns = [
            (gamma * total + reward).astype(total.dtype)
            for total, reward in zip(tracked.returns or [], rewards)
        ]
        tracked = self._update(tracked, returns, step, slice(1))  # a reset has no rewards
        # One NaN reward must not keep the rest of its episode out of the statistics.
        keep = jax.vmap(lambda done, total: jnp.where(done | ~jnp.isfinite(total), 0, total))
        tracked = tracked.replace(returns=[keep(step.done, total) for total in returns])
        return Layer(inner, tracked), step.replace(reward=self._apply(tracked, step.reward))

    def _update(
        self, tracked: Tracked, leaves: list[jax.Array], step: TimeStep, guide: slice | None
    ) -> Tracked:
        """The samples in `guide` centre the elements that have had none, at the cost of a pass."""
        if self.normalizer.frozen:
            return tracked
        small: dict[Any, dict] = collections.defaultdict(dict)
        moments, alive = {}, living(self.env.spec, step)
        for name, field in self.chosen.items():
            pool, old = Pool(self.env.spec, self.normalizer.part, field), tracked.moments[name]
            batch, counts = pool.samples(leaves[field.position], alive)
            if guide:
                old = old.centred(batch[guide], None if counts is None else counts[guide])
            if counts is None and old.mean.size <= _SMALL:
                small[old.mean.dtype][name] = old, batch.astype(old.mean.dtype)
            else:
                moments[name] = old.update(batch, counts)
        for group in small.values():
            moments.update(zip(group, update_together(*zip(*group.values()))))
        return tracked.replace(moments=moments)

    def _apply(self, tracked: Tracked, value: Any) -> Any:
        return self.normalizer.apply(self.env.spec, tracked.moments, value)
