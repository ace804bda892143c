"""Keeping what a spec says of its agents true, as transforms move and stack the observation."""

from collections.abc import Callable, Iterable

import jax

from jaxwrap.core.spec import Spec
from jaxwrap.spaces.fields import Field
from jaxwrap.tree import PyTree, named_leaves

_ROOT = "observation/"


def with_moved_agents(inner: Spec, outer: Spec, move: Callable[[PyTree], PyTree]) -> Spec:
    """`outer`, whose observation is that of `inner` after `move`, which takes any leaves."""
    if not inner.agents:
        return outer
    paths = [path for path, _ in named_leaves(inner.observation)]
    origins = named_leaves(move(jax.tree.unflatten(jax.tree.structure(inner.observation), paths)))
    axes, fields = dict(inner.agent_axes), inner.agent_fields
    moved = [(_ROOT + new, axes[_ROOT + old]) for new, old in origins if _ROOT + old in axes]
    return outer.replace(
        agent_axes=(*moved, *(pair for pair in axes.items() if not pair[0].startswith(_ROOT))),
        agent_fields=fields and tuple(new for new, old in origins if old in fields),
        alive=next((new for new, old in origins if old == inner.alive), None),
    )


def with_leading_axis(inner: Spec, outer: Spec, fields: Iterable[Field]) -> Spec:
    """`outer`, in which these fields of the observation of `inner` have a new first axis."""
    if not inner.agents:
        return outer
    paths = {field.path for field in fields}
    axes = [(path, axis + (path.removeprefix(_ROOT) in paths)) for path, axis in inner.agent_axes]
    unmoved = inner.agent_fields and tuple(x for x in inner.agent_fields if x not in paths)
    return outer.replace(agent_axes=tuple(axes), agent_fields=unmoved)
