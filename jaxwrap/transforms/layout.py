"""Rearranging nested observations and actions."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap import tree
from jaxwrap.core.env import Action, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Box, Discrete, Space, flatten, flatten_space, unflatten
from jaxwrap.spaces.fields import Fields, Selector, resolve
from jaxwrap.spaces.masks import mask_positions
from jaxwrap.spaces.paths import insert, locate, prune, subtree
from jaxwrap.spaces.values import coerce
from jaxwrap.transforms.agent_facts import with_moved_agents
from jaxwrap.transforms.leafwise import leaves_of
from jaxwrap.transforms.mask_fact import mask_after, with_observation


@builtin
def flatten_observation(*, fields: Fields = None, into: str = "vector") -> Transform:
    """Join the observation into one vector, with a `Discrete` one-hot.

    With `fields`, only those are joined, as the field `into`, and the others stay.

    Args:
        fields: What to join; by default everything.
        into: The vector's name, if other fields stay beside it.

    >>> env = jw.pipe(jw.make("PlanarArm"), jw.flatten_observation(fields=["joints", "goal"]))
    >>> {name: space.shape for name, space in env.spec.observation.items()}
    {'camera': (64, 64, 3), 'vector': (6,)}
    """

    def arrange(space: Space, value: Any, join: Callable) -> Any:
        chosen = [field.position for field in resolve(space, fields)]
        flat = join(prune(space, chosen), prune(value, chosen))
        others = set(range(len(jax.tree.leaves(space)))) - set(chosen)
        return insert(prune(value, others), into, flat) if others else flat

    def spec_fn(spec: Spec) -> Spec:
        space = spec.observation
        outer = arrange(space, space, lambda x, _: flatten_space(x))
        mask = mask_after(spec, lambda value: arrange(space, value, lambda *_: object()))
        return with_observation(spec, outer, mask)

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        value = coerce(spec.observation, step.observation, path="observation")
        return memory, step.replace(observation=arrange(spec.observation, value, flatten))

    return Transform(spec_fn, obs_fn)


@builtin
def flatten_action() -> Transform:
    """Let the agent act with one vector: a `Box`, or a multi-discrete if all is `Discrete`.

    In a `Box`, a `Discrete` is one score for each category, and the largest wins. A lone
    scalar `Discrete` stays as it is.

    >>> jw.pipe(jw.make("PlanarArm"), jw.flatten_action()).spec.action.shape
    (4,)
    """

    def all_discrete(space: Space) -> bool:
        return all(isinstance(field.space, Discrete) for field in resolve(space, None))

    def spec_fn(spec: Spec) -> Spec:
        if isinstance(spec.action, Discrete) and not spec.action.shape:
            return spec
        if not all_discrete(spec.action):
            return spec.replace(action=flatten_space(spec.action))
        leaves = jax.tree.leaves(spec.action)
        n, start = (
            np.concatenate([np.ravel(getattr(x, name)) for x in leaves]) for name in ("n", "start")
        )
        # The elements of a flat action meet their masks by position, no longer by name.
        masked = list(mask_positions(spec.observation, spec.action_mask))
        if masked != [path for path, _ in tree.named_leaves(spec.action)]:
            spec = spec.replace(action_mask=None)
        return spec.replace(action=Discrete(n, start=start))

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        if not all_discrete(spec.action):
            return memory, unflatten(spec.action, action)
        numbers = jax.tree.map(lambda x: Box(shape=x.shape, dtype=x.dtype), spec.action)
        return memory, unflatten(numbers, jnp.ravel(jnp.asarray(action)))

    def inverse_act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        if not all_discrete(spec.action):
            return memory, flatten(spec.action, action)
        outer, leaves = spec_fn(spec).action, leaves_of(spec.action, action)
        joined = jnp.concatenate([x.ravel().astype(outer.dtype) for x in leaves])
        return memory, joined.reshape(outer.shape)

    return Transform(spec_fn, act_fn=act_fn, inverse_act_fn=inverse_act_fn)


@builtin
def flatten_keys() -> Transform:
    """Make the observation a one-level dict with `"a/b"` keys.

    >>> list(jw.pipe(jw.make("PlanarArm"), jw.flatten_keys()).spec.observation)
    ['camera', 'goal', 'joints/position', 'joints/velocity']
    """

    def arrange(space: Space, value: Any) -> OrderedDict:
        if not resolve(space, None)[0].path:
            raise ValueError("the observation is one array, which has no keys; remove this stage")
        return tree.flatten_keys(value)

    return _rearranging(arrange)


@builtin
def select(fields: Fields) -> Transform:
    """Keep only some fields of the observation, under the paths that they had.

    Args:
        fields: What to keep.

    >>> jw.pipe(jw.make("PlanarArm"), jw.select("joints/velocity")).spec.observation
    {'joints': {'velocity': Box(-4, 4, (2,), float32)}}
    """
    return _rearranging(lambda space, x: prune(x, [f.position for f in resolve(space, fields)]))


@builtin
def rename(names: Mapping[Selector, str]) -> Transform:
    """Move each leaf or subtree `old` to the path `new`, all at once.

    Args:
        names: `{old: new}`.

    >>> sorted(jw.pipe(jw.make("PlanarArm"), jw.rename({"camera": "pixels"})).spec.observation)
    ['goal', 'joints', 'pixels']
    """
    if not isinstance(names, Mapping) or not names:
        raise ValueError('give a dict from old paths to new ones, such as {"camera": "pixels"}')

    def arrange(space: Space, value: Any) -> Any:
        moved = {field.position for old in names for field in resolve(space, old)}
        result = prune(value, set(range(len(jax.tree.leaves(space)))) - moved)
        for old, new in names.items():
            result = insert(result, new, subtree(value, locate(space, old)))
        return result

    return _rearranging(arrange)


@builtin
def copy_field(source: Fields, into: str) -> Transform:
    """Copy a leaf or subtree of the observation to the new path `into`.

    Args:
        source: The leaf or subtree.
        into: A path that does not exist yet.

    >>> clipped = jw.chain(jw.copy_field("goal", "near"), jw.clip_observation(0, 1, fields="near"))
    >>> env = jw.pipe(jw.make("PlanarArm"), clipped)
    >>> env.spec.observation["goal"], env.spec.observation["near"]
    (Box(-1, 1, (2,), float32), Box(0, 1, (2,), float32))
    """
    return _rearranging(lambda space, x: insert(x, into, subtree(x, locate(space, source))))


def _rearranging(arrange: Callable[[Space, Any], Any]) -> Transform:
    """A transform that moves leaves about, and so can treat a space and its values alike."""

    def spec_fn(spec: Spec) -> Spec:
        space = spec.observation
        move = functools.partial(arrange, space)
        outer = with_observation(spec, move(space), mask_after(spec, move))
        return with_moved_agents(spec, outer, move)

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        value = coerce(spec.observation, step.observation, path="observation")
        return memory, step.replace(observation=arrange(spec.observation, value))

    return Transform(spec_fn, obs_fn)
