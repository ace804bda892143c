"""Several agents as one leading axis."""

from collections.abc import Callable, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core.env import Action, TimeStep
from jaxwrap.core.spec import AgentAxis, Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Box, Discrete, Leaf, Space
from jaxwrap.spaces.masks import NEWEST, mask_positions
from jaxwrap.spaces.paths import prune
from jaxwrap.spaces.values import children, coerce
from jaxwrap.transforms.padding import Stacking
from jaxwrap.tree import named_leaves

_OWN_FIELDS = ("agents", "id", "alive", "action_mask")


@builtin
def stack_agents() -> Transform:
    """Turn per-agent entries into one leading axis, in the order of `spec.agents`.

    The observation becomes a dict of `"agents"` (each one's own, padded with zeros), `"id"`
    (one-hot), `"alive"`, `"action_mask"` if actions are discrete, and the shared entries. The
    action is one array, and so are the reward and each per-agent entry of `info`.

    >>> import contextlib
    >>> with contextlib.redirect_stdout(None):
    ...     env = jw.pipe(jw.make("jaxmarl/MPE_simple_speaker_listener_v4"), jw.stack_agents())
    >>> env.spec.observation["agents"].shape, env.spec.action
    ((2, 11), Discrete([3, 5], (2,)))
    """

    def spec_fn(spec: Spec) -> Spec:
        if not spec.agents:
            raise ValueError("needs several agents; name them in the env's jw.Spec(..., agents=)")
        if spec.agent_axes:
            raise ValueError("the agents are stacked already; remove this stage")
        count, action = len(spec.agents), _stacked_action(spec)
        if spec.lost_mask and isinstance(action, Discrete):
            raise ValueError("an earlier stage lost the action mask; put this stage before it")
        own, shared = _observation_parts(spec, spec.observation, _stack_spaces)
        flags = {"id": (count, count), "alive": (count,)}
        if isinstance(action, Discrete):
            flags["action_mask"] = (*action.shape, int(np.max(action.n)))
        own = {"agents": own} | {name: Box(shape=x, dtype=bool) for name, x in flags.items()}
        reward = _stacked_reward(spec, spec.reward, _stack_spaces)
        by_agent = named_leaves({"observation": own, "reward": reward})
        spaces = _by_agent(spec, spec.observation) or [{}]
        gaps = jax.tree.map(lambda *leaves: Stacking(leaves).padding(), *spaces)
        padding = dict(named_leaves({"observation": {"agents": gaps}}))
        return spec.replace(
            observation=own | shared,
            action=action,
            reward=reward,
            info=_stacked_info(spec, spec.info, spec.info, _stack_spaces),
            action_mask="action_mask" if "action_mask" in own else None,
            agent_fields=None,
            agent_axes=tuple(AgentAxis(path, 0, padding.get(path)) for path, _ in by_agent),
        )

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        count, action = len(spec.agents), _stacked_action(spec)
        observation = coerce(spec.observation, step.observation, path="observation")
        own, shared = _observation_parts(spec, observation, _stack_values)
        info = _stacked_info(spec, spec.info, step.info, _stack_values)
        ended = False if memory is None else info.get("agent_terminated", False)
        alive = jnp.broadcast_to(jnp.logical_not(ended), count)
        own = {"agents": own, "id": np.eye(count, dtype=bool), "alive": alive}
        if isinstance(action, Discrete):
            own["action_mask"] = _stacked_mask(spec, action, observation)
        reward = _stacked_reward(spec, coerce(spec.reward, step.reward), _stack_values)
        return (), step.replace(observation=own | shared, reward=reward, info=info)

    def act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        if (spaces := _by_agent(spec, spec.action)) is None:
            return memory, action
        rows = Stacking(spaces).split(coerce(_stacked_action(spec), action, path="action"))
        return memory, dict(zip(spec.agents, rows))

    def inverse_act_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
        if (spaces := _by_agent(spec, spec.action)) is None:
            return memory, action
        own = _by_agent(spec, coerce(spec.action, action, path="action"))
        return memory, Stacking(spaces).join(own or [])

    return Transform(spec_fn, obs_fn, act_fn, inverse_act_fn=inverse_act_fn)


Stack = Callable[[Sequence[Space], Sequence[Any]], Any]
"""From the agents' spaces and their parts, which are those spaces or values, to one stack."""


def _stack_spaces(spaces: Sequence[Space], parts: Sequence[Any]) -> Space:
    return jax.tree.map(lambda *leaves: Stacking(leaves).space(), *spaces)


def _stack_values(spaces: Sequence[Space], parts: Sequence[Any]) -> Any:
    columns = zip(zip(*map(jax.tree.leaves, spaces)), zip(*map(jax.tree.leaves, parts)))
    stacks = [Stacking(leaves).join(values) for leaves, values in columns]
    return jax.tree.unflatten(jax.tree.structure(spaces[0]), stacks)


def _by_agent(spec: Spec, tree: Any) -> list | None:
    """A container's entries for the agents, in their order, if it has one for each."""
    named = children(tree) or {}
    return [named[a] for a in spec.agents] if all(a in named for a in spec.agents) else None


def _observation_parts(spec: Spec, observation: Any, stack: Stack) -> tuple[Any, dict]:
    """The agents' own observations, stacked, and the shared entries."""
    paths = [path for path, _ in named_leaves(spec.observation)]
    others = set(range(len(paths))) - set(
        mask_positions(spec.observation, spec.action_mask).values()
    )
    if (spaces := _by_agent(spec, spec.observation)) is not None:
        if len({jax.tree.structure(space) for space in spaces}) > 1:
            raise ValueError("the agents observe different fields; give them the same ones first")
        own = stack(spaces, _by_agent(spec, observation) or [])
        chosen = {
            i for i in others if f"{paths[i]}/".startswith(tuple(f"{a}/" for a in spec.agents))
        }
    else:
        chosen = {i for i in others if _has_agent_axis(spec, i)}
        told = spec.agent_fields
        if not chosen if told is None else len(chosen) < len(set(told) - {spec.action_mask}):
            raise ValueError(
                f"cannot find each of the agents {list(spec.agents)} along a first axis of the "
                "observation; put this stage before those that stack or rearrange it"
            )
        leaves = jax.tree.leaves(observation)
        own = leaves[min(chosen)] if len(chosen) == 1 else children(prune(observation, chosen))
    rest = prune(observation, others - chosen)
    shared = {"observation": rest} if (named := children(rest)) is None else named
    if taken := shared.keys() & set(_OWN_FIELDS):
        raise ValueError(f"the shared entries {sorted(taken)} are in the way; rename them first")
    return own, shared


def _has_agent_axis(spec: Spec, position: int) -> bool:
    path, leaf = named_leaves(spec.observation)[position]
    if spec.agent_fields is None:
        return leaf.shape[:1] == (len(spec.agents),)
    return path in spec.agent_fields and leaf.shape[:1] == (len(spec.agents),)


def _stacked_action(spec: Spec) -> Leaf:
    action, spaces = spec.action, _by_agent(spec, spec.action)
    if spaces is None and isinstance(action, Leaf) and action.shape[:1] == (len(spec.agents),):
        return action
    if spaces is None or len(children(action) or {}) != len(spaces):
        raise ValueError(
            f"needs an action from each agent in every step, but the action is {action}; "
            "agents that take turns cannot be stacked"
        )
    kinds = {(type(x), x.is_continuous) if isinstance(x, Leaf) else None for x in spaces}
    if len(kinds) > 1 or None in kinds:
        raise ValueError(
            "each agent must act with one array, all of one kind; convert them first with "
            "discretize_action or map_action"
        )
    return Stacking(spaces).space()


def _stacked_mask(spec: Spec, action: Discrete, observation: Any) -> jax.Array:
    widest = int(np.max(action.n))
    legal: Any = np.arange(widest) < np.asarray(action.n)[..., None]
    leaves, newest = jax.tree.leaves(observation), (-1,) * (spec.action_mask or "").count(NEWEST)
    positions = mask_positions(spec.observation, spec.action_mask)
    masks = {name: leaves[position][newest] for name, position in positions.items()}
    if "" in masks:
        if masks[""].shape != legal.shape:
            raise ValueError("the action mask is for combinations of actions, not for each agent")
        return legal & masks[""]

    def row(allowed: np.ndarray, mask: jax.Array | None) -> Any:
        if mask is None:
            return allowed
        return allowed & jnp.pad(mask, [(0, a - b) for a, b in zip(allowed.shape, mask.shape)])

    return jnp.stack([row(allowed, masks.get(a)) for allowed, a in zip(legal, spec.agents)])


def _stacked_reward(spec: Spec, reward: Any, stack: Stack) -> Any:
    count, space = len(spec.agents), spec.reward
    if (spaces := _by_agent(spec, space)) is not None:
        return stack(spaces, _by_agent(spec, reward) or [])
    if isinstance(space, Leaf) and not space.shape:  # the team's
        return stack([space] * count, [reward] * count)
    if isinstance(space, Leaf) and space.shape[0] == count:
        return reward
    raise ValueError(f"the reward {space} is neither one number nor one for each agent")


def _stacked_info(spec: Spec, space: Space, info: Any, stack: Stack) -> Any:
    """`info`, with each dict that has just the agents' names stacked."""
    named, spaces = children(space), _by_agent(spec, space)
    if (
        spaces
        and len(spaces) == len(named or {})
        and len(set(map(jax.tree.structure, spaces))) == 1
    ):
        return stack(spaces, _by_agent(spec, info) or [])
    if not isinstance(space, dict):
        return info
    return type(info)(
        (name, _stacked_info(spec, space.get(name), x, stack)) for name, x in info.items()
    )
