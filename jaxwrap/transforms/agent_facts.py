"""Keeping what a spec says of its agents true, as transforms move and stack the observation."""

from collections.abc import Callable, Sequence

import jax

from jaxwrap.core.spec import AgentAxis, Spec
from jaxwrap.spaces.fields import Field
from jaxwrap.spaces.masks import NEWEST
from jaxwrap.tree import PyTree, named_leaves

_ROOT = "observation/"


def with_moved_agents(inner: Spec, outer: Spec, move: Callable[[PyTree], PyTree]) -> Spec:
    """`outer`, whose observation is that of `inner` after `move`, which takes any leaves."""
    if not inner.agents:
        return outer
    paths = [path for path, _ in named_leaves(inner.observation)]
    origins = named_leaves(move(jax.tree.unflatten(jax.tree.structure(inner.observation), paths)))
    axes, fields = {each.path: each for each in inner.agent_axes}, inner.agent_fields
    moved = [
        axes[_ROOT + old]._replace(path=_ROOT + new) for new, old in origins if _ROOT + old in axes
    ]
    others = [each for each in inner.agent_axes if not each.path.startswith(_ROOT)]
    if fields:
        fields = (*(new for new, old in origins if old in fields), *(set(fields) - set(paths)))
    return outer.replace(agent_axes=(*moved, *others), agent_fields=fields)


def with_stacked_frames(
    inner: Spec, outer: Spec, fields: Sequence[Field], axis: int | None, stacked: Callable
) -> Spec:
    """`outer`, in which each of these fields of `inner` has become `stacked(field)`."""
    if not inner.agents:
        return outer
    chosen = {_ROOT + field.path: field for field in fields}

    def followed(each: AgentAxis) -> AgentAxis | None:
        if (field := chosen.get(each.path)) is None:
            return each
        if axis is not None and axis % field.space.ndim == each.axis:
            return None
        padding = each.padding and stacked(field._replace(space=each.padding))
        return AgentAxis(each.path, each.axis + (axis is None), padding)

    told = inner.agent_fields
    if axis is None:  # their first axis is no longer the agents, whatever its length
        own = [field.path for field in fields] if told is None else told
        told = tuple(path + NEWEST if _ROOT + path in chosen else path for path in own)
    return outer.replace(
        agent_axes=tuple(filter(None, map(followed, inner.agent_axes))), agent_fields=told
    )
