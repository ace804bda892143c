"""Sensor noise."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core import options
from jaxwrap.core.env import TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.core.tunable import ranging
from jaxwrap.pipeline.registry import builtin_with
from jaxwrap.spaces import Leaf
from jaxwrap.spaces.bounds import float_for, round_outward
from jaxwrap.spaces.fields import FLOATS, Field, Fields
from jaxwrap.transforms.leafwise import update_spaces, update_values
from jaxwrap.transforms.per_field import PerField, fixed_numbers, per_field, selections

_DRAWS = {
    "normal": lambda key, size: jax.random.normal(key, (size,), jnp.float32),
    "uniform": lambda key, size: jax.random.uniform(key, (size,), jnp.float32, -1, 1),
}


@builtin_with(tunables={"std": ranging(0)})
def add_noise(std: PerField, distribution: str = "normal", *, fields: Fields = None) -> Transform:
    """Add fresh noise to float observations in every step. Their bounds widen to hold it.

    Args:
        std: Its size: a number, an array, or `{field: either}`. Sizes that overlap add up.
        distribution: `"normal"`, or `"uniform"` for noise within ±`std`.
        fields: Where to add it.

    >>> jw.pipe(jw.make("Pendulum-v1"), jw.add_noise(0.1, fields="[2]")).spec.observation
    Box([-1, -1, -inf], [1, 1, inf], (3,), float32)
    >>> jw.pipe(jw.make("Pendulum-v1"), jw.add_noise({"[2]": 2}, "uniform")).spec.observation
    Box([-1, -1, -10], [1, 1, 10], (3,), float32)
    """
    if distribution not in list(_DRAWS):
        raise ValueError(f"distribution must be one of {list(_DRAWS)}, got {distribution!r}")
    if not all(np.all(np.isfinite(x) & (x >= 0)) for x in fixed_numbers("std", std)):
        raise ValueError(f"std must be finite and not negative, got {std!r}")

    def noisy(spec: Spec) -> list[Field]:
        chosen = per_field(spec.observation, std, fields, FLOATS, "std", np.add)
        return [chosen[position] for position in sorted(chosen)]

    def spec_fn(spec: Spec) -> Spec:
        selected: dict[int, Any] = {}
        for each, _ in selections(spec.observation, std, fields, FLOATS):
            selected[each.position] = selected.get(each.position, False) | each.selected

        def widened(field: Field) -> Leaf:
            if options.is_tuned(field.option):
                return _widened(field.space, np.where(selected[field.position], np.inf, 0))
            most = field.option if distribution == "uniform" else np.inf
            return _widened(field.space, np.where(field.option > 0, most, 0))

        return spec.replace(observation=update_spaces(spec.observation, noisy(spec), widened))

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        chosen = noisy(spec)
        sizes = [field.space.size for field in chosen]
        draws = jax.lax.split(_DRAWS[distribution](key, sum(sizes)), sizes)
        own = {field.position: draw for field, draw in zip(chosen, draws)}

        def add(field: Field, x: jax.Array) -> jax.Array:
            leaf, scale = field.space, field.option.astype(float_for(field.space.dtype))
            return (x + own[field.position].reshape(leaf.shape) * scale).astype(leaf.dtype)

        observation = update_values(spec.observation, step.observation, chosen, add)
        return memory, step.replace(observation=observation)

    return Transform(spec_fn, obs_fn, deployed=Transform())


def _widened(leaf: Leaf, reach: np.ndarray) -> Leaf:
    reach = reach.astype(float_for(leaf.dtype)).astype(np.float64)
    low, high = round_outward(leaf.bounds[0] - reach, leaf.bounds[1] + reach, leaf.dtype)
    return leaf.replace(low=low, high=high)
