"""What every adapter needs: importing its suite, and a spec and flags that tell the truth."""

import difflib
import importlib
import re
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxwrap.core.env import Params
from jaxwrap.spaces import Box, Discrete, Leaf, Space, dtype_bounds, infer
from jaxwrap.tree import named_leaves

NEVER = np.iinfo(np.int32).max
"""A time limit that no episode reaches."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{error}. In your clone of jaxwrap, run: pip install ".[{extra}]"', name=error.name
        ) from error


def require_known(name: str, known: Iterable[str]) -> None:
    """Refuse an unknown name, showing the near misses."""
    by_lower = {option.lower(): option for option in known}
    if by_lower.get(name.lower()) != name:
        near = difflib.get_close_matches(name.lower(), by_lower, n=3, cutoff=0)
        raise ValueError(
            f"unknown name {name!r}; did you mean {', '.join(map(by_lower.__getitem__, near))}?"
        )


def require_raw(env: Any) -> None:
    """Refuse an env inside one of its suite's wrappers that reset, batch or end episodes."""
    while env is not None:
        if re.search("(AutoReset|Vmap|Episode)Wrapper$", name := type(env).__name__):
            raise TypeError(
                f"{name} does what jaxwrap has to do itself; pass the env inside it, "
                "and add jw.vectorize"
            )
        env = vars(env).get("_env", vars(env).get("env"))


def refuse_params(params: Params) -> None:
    if params is not None:
        raise ValueError("this suite has no params; give its options as keywords to jw.make")


def with_changes(defaults: Params, params: Params) -> Params:
    """`params`, which may also be `None` or a dict of changes to the defaults."""
    if isinstance(params, dict):
        for name in params:
            require_known(name, vars(defaults))
        return defaults.replace(**params)
    return defaults if params is None else params


def without_time_limit(env: Any, attribute: str) -> Any:
    """A shallow copy of an env, and of those that it wraps, whose time never runs out."""
    clone = object.__new__(type(env))  # copy.copy recurses on a wrapper's __getattr__
    vars(clone).update(vars(env))
    if attribute in vars(env):
        setattr(clone, attribute, NEVER)
    if "_env" in vars(env):
        clone._env = without_time_limit(env._env, attribute)
    return clone


def agent_ends(terminated: Any, done: Any) -> dict[str, Any]:
    """The `info` entries for several agents, from each one's termination and the episode's end."""
    return {
        "agent_terminated": terminated,
        "agent_done": jax.tree.map(lambda flag: flag | done, terminated),
    }


def emitted_space(example: Any, declared: Space) -> Space:
    """The structure, shapes and dtypes of what an env emits, with the bounds that it declares."""
    bounds = dict(named_leaves(declared))
    real = infer(example)
    leaves = [_with_bounds(leaf, bounds.get(path)) for path, leaf in named_leaves(real)]
    return jax.tree.unflatten(jax.tree.structure(real), leaves)


def _with_bounds(real: Leaf, declared: Leaf | None) -> Leaf:
    if declared is None:
        return real
    if isinstance(declared, Discrete) and declared.shape == real.shape and real.dtype.kind in "iu":
        return declared.replace(dtype=real.dtype)
    low, high = (bound.astype(np.float64) for bound in declared.bounds)
    if declared.size != real.size:
        low, high = np.asarray(low.min()), np.asarray(high.max())
    elif declared.shape != real.shape:
        low, high = (np.broadcast_to(x, declared.shape).reshape(real.shape) for x in (low, high))
    least, most = dtype_bounds(real.dtype)
    return Box(
        np.where(low > least, low, -np.inf),
        np.where(high < most, high, np.inf),
        real.shape,
        real.dtype,
    )
