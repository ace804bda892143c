"""Averaging the overlapping chunks of actions that an agent predicts."""

import dataclasses
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core import options
from jaxwrap.core.env import Action, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import Chunk
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Discrete, Leaf, batch, flatten, flatten_space, unflatten
from jaxwrap.spaces.bounds import float_for
from jaxwrap.spaces.fields import FLOATS, resolve
from jaxwrap.spaces.limits import MOST_ELEMENTS, MOST_HISTORY, require_at_most
from jaxwrap.spaces.rounding import from_average
from jaxwrap.spaces.values import coerce
from jaxwrap.transforms.per_field import numbers


@builtin
def ensemble_action(size: int, decay: float = 0.0) -> Transform:
    """Take `size` actions in every step, and play the mean of this episode's predictions for now.

    A `Discrete` beside the floats goes by a vote with the same weights.

    Args:
        size: How many actions the agent gives, the first for this step.
        decay: Predictions are weighted by `exp(-decay * i)`, where the oldest has `i = 0`.

    >>> ensemble, spec = jw.ensemble_action(2), jw.Spec(jw.Box(), jw.Box())
    >>> memory, _ = ensemble.obs_fn(spec, key, None, jw.TimeStep(0.0))
    >>> memory, first = ensemble.act_fn(spec, key, memory, [1.0, 2.0])
    >>> memory, second = ensemble.act_fn(spec, key, memory, [4.0, 8.0])
    >>> float(first), float(second)
    (1.0, 3.0)
    """
    options.whole("size", size, most=MOST_HISTORY)
    rate = numbers("decay", decay)
    if rate.shape or not (options.is_tuned(rate) or np.isfinite(rate)):
        raise ValueError(f"decay must be one finite number, got {decay!r}")

    # The i-th prediction's share of the weight so far. An overflow rightly makes it zero.
    xp: Any = jnp if options.is_tuned(rate) else np
    with np.errstate(over="ignore"):
        shares = 1 / xp.cumsum(xp.exp(rate * np.arange(size)))

    def spec_fn(spec: Spec) -> Spec:
        resolve(spec.action, None, FLOATS)
        return with_chunks(spec, size)

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        if memory is None:
            leaves = map(_averaged, jax.tree.leaves(spec.action))
            means = [jnp.zeros((size - 1, *x.shape), float_for(x.dtype)) for x in leaves]
            memory = jnp.int32(0), means
        return memory, step

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        (time, means), (leaves, containers) = memory, jax.tree.flatten(spec.action)
        chunks = jax.tree.leaves(coerce(batch(spec.action, size), action, path="action"))
        share = jnp.asarray(shares)[jnp.minimum(time, np.arange(size)[::-1])]
        pairs = [_joined(*each, share) for each in zip(leaves, means, chunks)]
        memory = jnp.minimum(time + 1, size), [later for _, later in pairs]
        return memory, jax.tree.unflatten(containers, [now for now, _ in pairs])

    return _Ensemble(spec_fn, obs_fn, act_fn, chunk=Chunk(size, 1, spec_fn))


def with_chunks(spec: Spec, size: int) -> Spec:
    """The spec of an agent that gives `size` actions at once."""
    for leaf in jax.tree.leaves(spec.action):
        require_at_most(MOST_ELEMENTS, size * leaf.size, "elements", "use a smaller size")
    return spec.replace(action=batch(spec.action, size), action_mask=None)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Ensemble(Transform):
    chunk: Chunk | None = None


def _averaged(leaf: Leaf) -> Leaf:
    return flatten_space(leaf) if isinstance(leaf, Discrete) else leaf


def _joined(leaf: Leaf, means: jax.Array, chunk: jax.Array, share: jax.Array) -> tuple:
    """The action for now and the means for the steps after, once a chunk has joined the means."""
    is_vote = isinstance(leaf, Discrete)
    chunk = (flatten(leaf, chunk) if is_vote else chunk).astype(means.dtype)
    share = jnp.expand_dims(share.astype(means.dtype), range(1, chunk.ndim))
    means = means * (1 - share[:-1]) + chunk[:-1] * share[:-1]
    means = jnp.concatenate([means, chunk[-1:]])
    return (unflatten if is_vote else from_average)(leaf, means[0]), means[1:]
