"""Transforms made from a user's plain function."""

from collections.abc import Callable
from typing import cast

import chex
import jax

from jaxwrap._compiler.tracing import abstract
from jaxwrap.core.env import Action, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Space, infer
from jaxwrap.spaces.fields import ANY, Field, Fields
from jaxwrap.spaces.values import coerce
from jaxwrap.transforms.leafwise import leafwise, selecting
from jaxwrap.transforms.mask_fact import find_mask, with_observation
from jaxwrap.tree import PyTree


@builtin
def map_observation(
    fn: Callable[[PyTree], PyTree], fields: Fields = None, space: Space = None
) -> Transform:
    """Apply `fn` to the whole observation, or to each leaf of `fields`.

    `space` is the space of what `fn` returns. Without it, the bounds are the dtype's.

    Args:
        fn: A pure function of one env's observation, or of one leaf.
        fields: The leaves or blocks to give it, one by one.
        space: That of its result.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.map_observation(lambda x: {"cart": x[:2]}))
    >>> env.spec.observation
    {'cart': Box(-inf, inf, (2,), float32)}
    """
    if fields is None:
        return _map_whole("observation", fn, space)

    def plan(field: Field) -> tuple[Space, Callable]:
        return _result_space(fn, field.space) if space is None else space, fn

    return leafwise("observation", selecting(fields, ANY, blocks=True), plan)


@builtin
def map_reward(fn: Callable[[PyTree], PyTree]) -> Transform:
    """Apply `fn` to the reward.

    Args:
        fn: A pure function of one env's reward.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.map_reward(lambda reward: reward / 4))
    >>> float(env.step(key, env.reset(key)[0], 0)[1].reward)
    0.25
    """
    return _map_whole("reward", fn, None)


@builtin
def map_action(
    fn: Callable[[Action], Action],
    space: Space,
    *,
    inverse: Callable[[Action], Action] | None = None,
) -> Transform:
    """Let the agent act in `space`, and give the env `fn(action)`.

    Args:
        fn: From the agent's action to the env's.
        space: The agent's actions.
        inverse: From the env's action to the agent's, for `apply(actions="env")`.

    >>> torque = jw.map_action(lambda i: jnp.array([[-2.0], [2.0]])[i], jw.Discrete(2))
    >>> jw.pipe(jw.make("Pendulum-v1"), torque).spec.action
    Discrete(2)
    """

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        return memory, fn(coerce(space, action, path="action"))

    def undo(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        return memory, cast(Callable, inverse)(coerce(spec.action, action, path="action"))

    def spec_fn(spec: Spec) -> Spec:
        return spec.replace(action=space, action_mask=None)

    return Transform(spec_fn, act_fn=act_fn, inverse_act_fn=inverse and undo)


def _map_whole(part: str, fn: Callable, space: Space) -> Transform:
    def spec_fn(spec: Spec) -> Spec:
        outer = _result_space(fn, getattr(spec, part)) if space is None else space
        if part == "observation" and spec.action_mask is not None:
            return with_observation(spec, outer, _mask_passed_on(spec, fn))
        return spec.replace(**{part: outer})

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        value = coerce(getattr(spec, part), getattr(step, part), path=part)
        return memory, step.replace(**{part: fn(value)})

    return Transform(spec_fn, obs_fn)


def _result_space(fn: Callable, space: Space) -> Space:
    return infer(jax.eval_shape(lambda value: fn(value), abstract(space)))


def _mask_passed_on(spec: Spec, fn: Callable) -> str | None:
    """Where `fn` puts the action mask, if it hands it on untouched."""
    found = []

    def trace(observation: PyTree) -> None:
        before = jax.tree.leaves(observation)  # first, since `fn` may edit its argument
        found.append(find_mask(spec, before, fn(observation)))

    jax.eval_shape(trace, abstract(spec.observation))
    return found[0]
