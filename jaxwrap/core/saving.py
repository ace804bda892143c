"""Letting `flax.serialization` write any pytree that an env keeps or shows.

By itself it cannot write typed PRNG keys, or containers that only JAX knows, such as chex's.
"""

from typing import Any

import jax
from flax import serialization

from jaxwrap.spaces.sampling import is_key
from jaxwrap.spaces.values import children


def register_with_flax(container: type) -> None:
    """Save a flax dataclass as flax would, whatever pytrees its fields hold."""

    def save(node: Any) -> dict:
        return serialization.to_state_dict(_plain(children(node)))

    def restore(target: Any, saved: dict) -> Any:
        fields = children(target)
        restored = serialization.from_state_dict(_plain(fields), saved)
        return target.replace(**_like(fields, restored))

    serialization.register_serialization_state(container, save, restore, override=True)


def _is_foreign(node: Any) -> bool:
    return children(node) is not None and serialization.to_state_dict(node) is node


def _plain(tree: Any) -> Any:
    def convert(node: Any) -> Any:
        if is_key(node):
            return jax.random.key_data(node)
        return _plain(children(node)) if node is not None and _is_foreign(node) else node

    return jax.tree.map(convert, tree, is_leaf=_is_foreign)


def _like(target: Any, plain: Any) -> Any:
    def convert(old: Any, new: Any) -> Any:
        if old is None:
            return None
        if is_key(old):
            return jax.random.wrap_key_data(new, impl=jax.random.key_impl(old))
        if not _is_foreign(old):
            return new
        container = jax.tree.structure(old, is_leaf=lambda node: node is not old)
        parts = [_like(child, new[name]) for name, child in (children(old) or {}).items()]
        return jax.tree.unflatten(container, parts)

    return jax.tree.map(convert, target, plain, is_leaf=_is_foreign)
