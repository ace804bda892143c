"""What every adapter needs: importing its suite, and a spec and flags that tell the truth."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxwrap.core.env import Params
from jaxwrap.core.wrapper import shallow_copy
from jaxwrap.envs.limits import NEVER
from jaxwrap.spaces import Box, Discrete, Leaf, Space, dtype_bounds, infer
from jaxwrap.spaces.masks import mask_fits
from jaxwrap.tree import named_leaves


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


def require_raw(env: object, *refused: type) -> None:
    """Refuse an env inside one of its suite's wrappers that reset, batch or end episodes."""
    while env is not None:
        if isinstance(env, refused):
            raise TypeError(
                f"{type(env).__name__} does what jaxwrap has to do itself; pass the env inside "
                "it, and add jw.vectorize"
            )
        env = vars(env).get("_env", vars(env).get("env"))


def require_raw_step(env: object, raw_methods: dict[str, str], *packages: str) -> None:
    """Refuse an env whose code would be skipped by calling `raw_methods[name]` for `name`.

    What the suite's own `packages` define under those names only adds an auto-reset.
    """
    kind = type(env)
    for name, raw in raw_methods.items():
        # A wrapper forwards to these by `__getattr__`, so its class lacks them.
        if not hasattr(kind, raw):
            raise TypeError(
                f"{kind.__name__} is not a {packages[0]} env. If it is a wrapper, which the raw "
                "step would bypass, pass the env inside it and add jaxwrap's transforms"
            )
        owner = next((base for base in kind.__mro__ if name in vars(base)), None)
        if name in vars(env) or (owner and owner.__module__.split(".")[0] not in packages):
            raise TypeError(
                f"{kind.__name__} overrides {name}, which would never run, since jaxwrap calls "
                f"{raw}; override {raw} instead, or make the change with jaxwrap's transforms"
            )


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
    clone = shallow_copy(env)
    if attribute in vars(env):
        setattr(clone, attribute, NEVER)
    if "_env" in vars(env):
        clone._env = without_time_limit(env._env, attribute)
    return clone


def mask_if_any(observation: Space, action: Space) -> str | None:
    """The path that the suites use for a mask, if what is there is one for these actions."""
    return "action_mask" if mask_fits(observation, action, "action_mask") else None


def agent_names(count: int, prefix: str = "agent") -> tuple[str, ...]:
    """Names for agents that a suite only numbers. One alone needs none."""
    return tuple(f"{prefix}_{index}" for index in range(count)) if count > 1 else ()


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
