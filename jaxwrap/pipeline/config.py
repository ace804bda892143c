"""A pipeline as a plain, versioned, JSON-ready dict."""

import dataclasses
import difflib
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxwrap.core.env import Env
from jaxwrap.core.recipe import FACTORIES, Built, blame
from jaxwrap.core.stage import stage_name
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline

VERSION = 1


def to_config(env: Env) -> dict[str, Any]:
    """The calls that build a pipeline. A mesh is left out, and so is an unregistered env.

    >>> jw.to_config(jw.pipe(jw.make("CartPole-v1"), jw.time_limit(100)))["stages"]
    [{'name': 'time_limit', 'args': {'steps': 100}}]
    """
    env = pipe(env)
    source = _call(env) if env.recipe else None
    return {"version": VERSION, "env": source, "stages": [_call(stage) for stage in env.stages]}


def from_config(config: Mapping[str, Any], env: Env | None = None) -> Pipeline:
    """Build a pipeline from a config, calling only registered factories. `env` replaces its env.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.time_limit(100))
    >>> jw.from_config(jw.to_config(env)) == env
    True
    """
    with blame("from_config"):
        _require_keys(config, "a config", {"version", "env", "stages"})
        if config.get("version") != VERSION:
            raise ValueError(
                f"this release reads version {VERSION}, got {config.get('version')!r}; "
                "set it, or upgrade jaxwrap if the config is newer"
            )
        if env is None and config.get("env") is None:
            raise ValueError("the config names no env; pass one as env=")
        source = _build(config["env"]) if env is None else env
        return pipe(source, *map(_build, config.get("stages") or ()))


def _call(built: Any) -> dict[str, Any]:
    recipe = getattr(built, "recipe", None)
    with blame(stage_name(built)):
        if recipe is None:
            raise ValueError(_UNREGISTERED)
        arguments = {k: _encode(v) for k, v in recipe.given().items() if k != "mesh"}
    return {"name": recipe.name, "args": arguments}


_UNREGISTERED = (
    "a config holds no code; make this stage in a function that takes plain arguments, "
    "and decorate that with @jw.register"
)


def _build(call: Any) -> Any:
    _require_keys(call, "each env and stage", {"name", "args"})
    name, arguments = str(call.get("name")), _decode(call.get("args") or {})
    if name not in FACTORIES:
        near = difflib.get_close_matches(name, FACTORIES, cutoff=0)
        raise ValueError(f"no factory is registered as {name!r}; the nearest are {near}")
    signature = inspect.signature(FACTORIES[name])
    try:
        signature.bind_partial(**arguments)
    except TypeError as error:
        raise ValueError(f"{name} {error}; it takes {list(signature.parameters)}") from None
    return FACTORIES[name](**arguments)


def _require_keys(value: Any, what: str, allowed: set[str]) -> None:
    if not isinstance(value, Mapping) or set(value) - allowed:
        raise ValueError(f"{what} is a dict with the keys {sorted(allowed)}, got {value!r}")


def _encode(value: Any) -> Any:
    """JSON for an argument. What JSON lacks becomes a dict with one `__tag__` key."""
    if isinstance(value, float) and not math.isfinite(value):
        return {"__float__": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return {"__array__": [_encode(value.tolist()), value.dtype.name]}
    if isinstance(value, list):
        return list(map(_encode, value))
    if isinstance(value, tuple):
        return {"__tuple__": list(map(_encode, value))}
    if isinstance(value, slice):
        return {"__slice__": [value.start, value.stop, value.step]}
    if value is Ellipsis:
        return {"__ellipsis__": []}
    if isinstance(value, Built):
        return {"__call__": _call(value)}
    if dataclasses.is_dataclass(value) and not callable(value):  # params, as `make` also takes them
        return _encode({f.name: getattr(value, f.name) for f in dataclasses.fields(value)})
    if isinstance(value, dict):
        if all(isinstance(key, str) and key not in _TAGS for key in value):
            return {key: _encode(item) for key, item in value.items()}
        return {"__dict__": [_encode(list(item)) for item in value.items()]}
    raise ValueError(f"cannot save the argument {value!r}: {_UNREGISTERED}")


_TAGS: dict[str, Any] = {
    "__float__": float,
    "__array__": lambda parts: np.array(*parts),
    "__tuple__": tuple,
    "__slice__": lambda parts: slice(*parts),
    "__ellipsis__": lambda _: Ellipsis,
    "__call__": None,
    "__dict__": dict,
}


def _decode(value: Any) -> Any:
    if isinstance(value, Mapping):
        if len(value) == 1 and (tag := next(iter(value))) in _TAGS:
            return _build(value[tag]) if tag == "__call__" else _TAGS[tag](_decode(value[tag]))
        return {key: _decode(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | tuple):
        return list(map(_decode, value))
    return value
