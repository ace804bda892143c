"""Keeping `spec.action_mask` true as transforms move and change the observation."""

from collections.abc import Callable, Iterable

import jax

from jaxwrap.core.spec import Spec
from jaxwrap.spaces import Space
from jaxwrap.spaces.fields import Field
from jaxwrap.spaces.masks import NEWEST, mask_fits, mask_positions
from jaxwrap.tree import PyTree, named_leaves


def is_mask(spec: Spec) -> Callable[[Field], bool]:
    """A test of whether a field of the observation is part of the action mask."""
    positions = set(mask_positions(spec.observation, spec.action_mask).values())
    return lambda field: field.position in positions


def after_changing(spec: Spec, changed: Iterable[Field]) -> Spec:
    """The spec, without its mask if that is among the fields whose values change."""
    return spec.replace(action_mask=None) if any(map(is_mask(spec), changed)) else spec


def with_observation(spec: Spec, observation: Space, mask: str | None) -> Spec:
    """The spec with another observation, whose mask is `mask` if that fits the action."""
    fits = mask is not None and mask_fits(observation, spec.action, mask)
    return spec.replace(observation=observation, action_mask=mask if fits else None)


def mask_after(spec: Spec, move: Callable[[PyTree], PyTree]) -> str | None:
    """Where the mask is once `move`, which takes any leaves, has rearranged the observation."""
    if spec.action_mask is None:
        return None
    markers = jax.tree.map(lambda _: object(), spec.observation)
    return find_mask(spec, jax.tree.leaves(markers), move(markers))


def find_mask(spec: Spec, before: list, after: PyTree) -> str | None:
    """The path in `after` of the very objects that are the mask among the leaves `before`."""
    if (mask := spec.action_mask) is None:
        return None
    old = {name: before[at] for name, at in mask_positions(spec.observation, mask).items()}
    paths, new = [path for path, _ in named_leaves(after)], jax.tree.leaves(after)
    names = {id(leaf): name for name, leaf in old.items()}
    moved = [
        path.removesuffix(names[id(leaf)]).rstrip("/")
        for path, leaf in zip(paths, new)
        if id(leaf) in names
    ]
    for root in mask.replace(NEWEST, ""), *moved:
        found = mask_positions(after, root)
        # The order counts, since a flattened action matches its masks by position.
        in_order = list(found) == [name for name in old if name in found]
        if found and in_order and all(new[at] is old[name] for name, at in found.items()):
            return root + NEWEST * mask.count(NEWEST)
    return None
