"""Checks of the actions and params that a caller gives."""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from jaxwrap.core.env import Action, Env, Params
from jaxwrap.core.per_env import split_params
from jaxwrap.core.spec import Spec
from jaxwrap.spaces import Discrete, Leaf, dtype_bounds
from jaxwrap.spaces.bounds import summary
from jaxwrap.spaces.values import label, pair_up
from jaxwrap.tree import named_leaves


def screened_action(spec: Spec, action: Action) -> Action:
    """An action with its lists made arrays, and refused if its values are known to be illegal.

    Integers on the host are checked here, since `jit` would wrap those that are too wide.
    """
    parts = [_screened(spec, *field) for field in pair_up(spec.action, action, "action")]
    return jax.tree.unflatten(jax.tree.structure(spec.action), parts)


def _screened(spec: Spec, path: str, leaf: Leaf, value: Any) -> Any:
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(value)):
        return value
    if isinstance(value, jax.Array) and not (spec.rejects_nan and leaf.is_continuous):
        return value  # reading it would wait for the device
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{label(path)}: expected an array, got rows of unequal length") from None
    if array.dtype.kind in "OSU":
        raise ValueError(f"{label(path)}: expected {leaf}, got {value!r}")
    if spec.rejects_nan and np.isnan(array).any():
        raise ValueError(f"clip_action: {path!r} is NaN; check the policy's output")
    if array.dtype.kind not in "iu" or array.shape[array.ndim - leaf.ndim :] != leaf.shape:
        return array
    if leaf.is_continuous:
        return array.astype(leaf.dtype)
    low, high = leaf.bounds if isinstance(leaf, Discrete) else dtype_bounds(leaf.dtype)
    if spec.clips_actions and not isinstance(leaf, Discrete):
        array = np.clip(array, low, high)
    if (outside := (array < low) | (array > high)).any():
        raise ValueError(
            f"{label(path)}: {summary(array[outside])} is not an action of {leaf}; "
            "give values inside env.spec.action"
        )
    return array.astype(leaf.dtype)


def check_params(env: Env, params: Params, stage_names: Collection[str]) -> None:
    defaults = env.default_params
    if isinstance(params, Mapping):
        named = [params[name] for name in stage_names if name in params]
        own = isinstance(defaults, Mapping) and set(params) <= set(defaults)
        if not own and any(isinstance(entry, Mapping) for entry in named):
            raise TypeError("these params are statistics; call reset(key, statistics=...)")
        if not isinstance(defaults, Mapping | None):
            raise TypeError("params cannot be a dict; pass env.default_params.replace(...)")
    for x in jax.tree.leaves(split_params(params)[1]):
        if np.shape(x)[:1] != env.batch_shape or env.num_envs is None:
            batch = (
                f"a batch of {env.num_envs}, so give that many values"
                if env.num_envs
                else "one env, so add vectorize"
            )
            raise ValueError(f"a per_env param has shape {np.shape(x)}, but this is {batch}")
    shapes = {path: env.batch_shape + np.shape(x) for path, x in named_leaves(defaults)}
    for path, x in named_leaves(params) if env.num_envs else ():
        if np.shape(x) == shapes.get(path):
            raise ValueError(
                f"the param {path!r} has a value for each env, but a batch shares its params; "
                "mark it with jw.per_env(values), or draw it with jw.randomize"
            )
