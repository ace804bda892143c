"""Actions as offsets from what the agent observes."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core.env import Action, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Leaf
from jaxwrap.spaces.bounds import float_for, round_outward
from jaxwrap.spaces.fields import FLOATS, NUMBERS, Field, Fields, Selector, resolve
from jaxwrap.spaces.rounding import snap
from jaxwrap.spaces.values import label
from jaxwrap.transforms.leafwise import leaves_of, update_spaces, update_values


@builtin
def relative_action(
    to: Selector | Mapping[Selector, Selector], *, fields: Fields = None
) -> Transform:
    """Let the agent give an offset from an observed field. The sum is clipped to the env's bounds.

    After `chunk_action` or `ensemble_action`, a whole chunk is an offset from the observation
    that it was chosen for.

    Args:
        to: A field or block of the observation, or `{action field: observation field}`. Of a stack,
            name the newest frame: `"qpos[-1]"`.
        fields: The field or block of the action that is an offset, if it has several.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.relative_action("[0]"))
    >>> env.spec.action
    Box(-3, 3, (1,), float32)
    """
    if isinstance(to, Mapping) and (fields is not None or not to):
        raise ValueError("give {action field: observation field}, or one field and fields=")

    def chosen(spec: Spec) -> list[Field]:
        pairs = to.items() if isinstance(to, Mapping) else [(fields, to)]
        found = [_with_origin(spec, *pair) for pair in pairs]
        if len({field.position for field in found}) < len(found):
            raise ValueError("it names one field of the action twice; use a stage for each block")
        return found

    def spec_fn(spec: Spec) -> Spec:
        return spec.replace(action=update_spaces(spec.action, chosen(spec), _offsets))

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        seen = leaves_of(spec.observation, step.observation)
        return [f.option.read(seen[f.option.position]) for f in chosen(spec)], step

    def moved(spec: Spec, memory: Memory, action: Action, move: Callable) -> tuple:
        own = [f._replace(option=f.option.spread(x, f)) for f, x in zip(chosen(spec), memory)]
        return memory, update_values(spec.action, action, own, move)

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        def added(field: Field, x: jax.Array) -> jax.Array:
            return snap((x + field.option).astype(field.space.dtype), field.space, field.selected)

        return moved(spec, memory, action, added)

    def inverse(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        return moved(spec, memory, action, lambda f, x: (x - f.option).astype(f.space.dtype))

    return Transform(spec_fn, obs_fn, act_fn, inverse_act_fn=inverse)


class _Origin(NamedTuple):
    """The observed numbers that a field of the action is an offset from."""

    position: int
    space: Leaf
    elements: np.ndarray
    """Their flat indices in the observation's leaf."""
    shape: tuple[int, ...]
    """The last axes of the action, which take them once."""

    def read(self, x: jax.Array) -> jax.Array:
        flat = x.ravel().astype(float_for(self.space.dtype))
        return flat if len(self.elements) == flat.size else flat[self.elements]

    def spread(self, values: chex.Array, field: Field) -> chex.Array:
        """The values that were read, in the field's rank, and zero outside its block."""
        if field.mask is None:
            return values.reshape((1,) * (field.space.ndim - len(self.shape)) + self.shape)
        mask = np.broadcast_to(field.mask, field.space.shape)
        index = (np.cumsum(mask).reshape(mask.shape) - 1) % len(self.elements)
        return (jnp if isinstance(values, jax.Array) else np).where(mask, values[index], 0)


def _with_origin(spec: Spec, fields: Fields, to: Selector) -> Field:
    found = resolve(spec.action, fields, FLOATS, True), resolve(spec.observation, to, NUMBERS, True)
    for part, own in zip(("action", "observation"), found):
        if len(own) > 1:
            raise ValueError(
                f"it pairs one field with one, but has {[f.path for f in own]} of the {part}; "
                "give {action field: observation field}"
            )
    (field,), (origin,) = found
    elements = np.flatnonzero(np.broadcast_to(origin.selected, origin.space.shape))
    shape, mask = field.space.shape, np.broadcast_to(field.selected, field.space.shape)
    for axis in range(len(shape) + 1):
        counts = mask.sum(tuple(range(axis, len(shape))))
        if np.all((counts == len(elements)) | (counts == 0)):
            return field._replace(
                option=_Origin(origin.position, origin.space, elements, shape[axis:])
            )
    raise ValueError(
        f"{to!r} has {len(elements)} numbers, which do not fill the last axes of "
        f"{label(field.path)} of the action, of shape {shape}; choose a block of either, "
        "as in relative_action('qpos[:6]', fields='[..., :6]')"
    )


def _offsets(field: Field) -> Leaf:
    """The space that holds the offset of any action from any observation."""
    origin, leaf = field.option, field.space
    least, most = (
        origin.spread(side.ravel()[origin.elements].astype(np.float64), field)
        for side in (origin.space.low, origin.space.high)
    )
    low, high = round_outward(leaf.bounds[0] - most, leaf.bounds[1] - least, leaf.dtype)
    return leaf.replace(low=low, high=high)
