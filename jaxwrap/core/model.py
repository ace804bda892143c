"""Params that are a physics model: hundreds of arrays, of which a user changes a few."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxwrap.core.env import Env, Params


def has_model(env: Env) -> bool:
    """Whether its params are a physics model, and no wrapper has put others in their place."""
    return env.model_type is not None and isinstance(env.default_params, env.model_type)


def fields_of(model: Params) -> dict[str, Any]:
    """The leaves in pytree order, under the dotted paths that `tree_replace` takes."""
    return {_dotted(path): leaf for path, leaf in jax.tree.leaves_with_path(model)}


def fitted_model(own: Params, given: Params) -> Params:
    """`given`, with its lists and numbers as arrays like those of the env's `own` model."""
    if not isinstance(given, type(own)):
        raise TypeError(
            f"the params must be one physics model, a {type(own).__name__}, not a "
            f"{type(given).__name__}; use env.default_params.tree_replace({{path: value}})"
        )
    usual = fields_of(own)

    def fit(path: jax.tree_util.KeyPath, value: Any) -> Any:
        name = _dotted(path)
        if (like := usual.get(name, value)) is value:
            return value
        array = jnp.asarray(value, jnp.result_type(like))
        if array.shape != jnp.shape(like):
            raise ValueError(
                f"the model's {name!r} has shape {jnp.shape(like)}, not {array.shape}; change part "
                "of it with .at[index].set(value), and mark a value for each env with jw.per_env"
            )
        return array

    return jax.tree.map_with_path(
        fit, given, is_leaf=lambda path, _: _dotted(path) in usual, is_leaf_takes_path=True
    )


def _dotted(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
