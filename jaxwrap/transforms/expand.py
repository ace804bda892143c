"""Broadcasting one part of a step to the shape of another, such as an end to every agent."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core.env import TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Leaf, Space
from jaxwrap.spaces.leaves import FLAG, reshaped
from jaxwrap.spaces.paths import beside, insert, locate, split_path, subtree
from jaxwrap.spaces.values import coerce
from jaxwrap.transforms.chain import chain
from jaxwrap.transforms.mask_fact import mask_after, with_observation
from jaxwrap.tree import named_leaves

_FLAGS = ("done", "terminated", "truncated")
_WRITABLE = ("observation", "reward", "info")


@builtin
def expand_as(source: str, like: str, into: str | None = None) -> Transform:
    """Broadcast `source` to the right, to the shape and structure of `like`.

    Paths start at the step: `"terminated"`, `"reward"`, `"observation/x"`, `"info/y"`. The
    result replaces `source`, or goes to the path `into`; a flag goes to `info/<flag>`,
    unless that entry already has a flag for each element of `like`.
    `like` may also be the `"action"`, or a part of it.

    Args:
        source: The path of what is broadcast.
        like: The path of what has the wanted shape.
        into: Where the result goes.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.expand_as("done", like="observation"))
    >>> env.reset(key)[1].info["done"].shape
    (4,)
    """

    def arrange(spec: Spec, parts: dict, expand: Callable) -> dict:
        spaces = _step_spaces(spec)
        keys = locate(spaces, source)
        models = spaces | {"action": spec.action}
        value, shapes = subtree(parts, keys), subtree(models, locate(models, like))
        if isinstance(shapes, Leaf):
            value = jax.tree.map(lambda x: expand(x, shapes.shape), value)
        elif isinstance(subtree(spaces, keys), Leaf):
            value = jax.tree.map(lambda leaf: expand(value, leaf.shape), shapes)
        else:
            value = jax.tree.map(lambda leaf, x: expand(x, leaf.shape), shapes, value)

        target = split_path(into) if into else ["info", *keys] if keys[0] in _FLAGS else keys
        if target[0] not in _WRITABLE or target == ["info"]:
            raise ValueError(
                f"into must be 'reward', or start with 'observation' or 'info/'; got {into!r}"
            )
        if not into and keys[0] in _FLAGS and _is_per_agent(spec.info.get(keys[0]), shapes):
            pass  # it says more than the flag does
        elif into and target[0] == "observation" and target[1:]:
            parts = parts | {"observation": beside(parts["observation"], target[1:], value)}
        else:
            parts = insert(parts, target, value, overwrite=True)
        return {name: parts[name] for name in _WRITABLE}

    def spec_fn(spec: Spec) -> Spec:
        def expand(leaf: Leaf, shape: tuple) -> Leaf:
            if leaf.ndim > len(shape) or any(a not in (1, b) for a, b in zip(leaf.shape, shape)):
                raise ValueError(
                    f"{source!r} has shape {leaf.shape}, which is not the start of the shape "
                    f"{shape} of {like!r}; choose a `like` that has more axes"
                )
            low, high = (_padded(bound, shape) for bound in leaf.bounds)
            return reshaped(leaf, low, high, shape)

        def moved(observation: Any) -> Any:
            parts = _step_spaces(spec) | {"observation": observation}
            return arrange(spec, parts, lambda x, shape: x)["observation"]

        outer = arrange(spec, _step_spaces(spec), expand)
        spec_with_mask = with_observation(spec, outer["observation"], mask_after(spec, moved))
        return spec_with_mask.replace(reward=outer["reward"], info=outer["info"])

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        def expand(x: Any, shape: tuple) -> jax.Array:
            return jnp.broadcast_to(_padded(jnp.asarray(x), shape), shape)

        parts = {name: getattr(step, name) for name in (*_WRITABLE, *_FLAGS)}
        parts["observation"] = coerce(spec.observation, step.observation, path="observation")
        return memory, step.replace(**arrange(spec, parts, expand))

    return Transform(spec_fn, obs_fn)


@builtin
def expand_done() -> Transform:
    """Put `done`, `terminated` and `truncated` into `info`, in the reward's shape and structure.

    >>> per_agent = jw.map_reward(lambda reward: jnp.full(3, reward))
    >>> env = jw.pipe(jw.make("CartPole-v1"), per_agent, jw.expand_done(), jw.vectorize(2))
    >>> env.reset(key)[1].info["done"].shape
    (2, 3)
    """
    return chain(*(expand_as(flag, like="reward") for flag in _FLAGS))


def _is_per_agent(entry: Space | None, like: Space) -> bool:
    ours, theirs = ({path: x.shape for path, x in named_leaves(space)} for space in (entry, like))
    return ours == theirs != {"": ()}


def _step_spaces(spec: Spec) -> dict:
    flags = dict.fromkeys(_FLAGS, FLAG)
    return {name: getattr(spec, name) for name in _WRITABLE} | flags


def _padded(array: np.ndarray | jax.Array, shape: tuple) -> Any:
    return array.reshape(array.shape + (1,) * (len(shape) - array.ndim))
