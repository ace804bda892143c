"""A pipeline as a plain, versioned, JSON-ready dict."""

import difflib
import inspect
import math
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxwrap.core.env import Env
from jaxwrap.core.errors import blame
from jaxwrap.core.options import Count, Latency
from jaxwrap.core.recipe import HasRecipe
from jaxwrap.core.stage import Stage
from jaxwrap.core.tunable import Tunable, tunable
from jaxwrap.pipeline.pipe import StageLike, lifted, pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.registry import FACTORIES
from jaxwrap.spaces.sampling import is_key

VERSION = 1

# What YAML leaves as a string though a number was meant, and flags that were typed in quotes.
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)[eE][-+]?\d+|inf)")
_FLAGS = {"true": True, "false": False}

_UNREGISTERED = (
    "a config holds no code; make this in a function that takes plain arguments, "
    "and decorate that with @jw.register"
)


def to_config(subject: Env | StageLike | Sequence[StageLike]) -> dict[str, Any]:
    """The calls that build a pipeline. A mesh is left out, and so is an unregistered env.

    Whatever `from_config` could not build again is refused.

    Args:
        subject: A pipeline; or with no env under it, a stage, a chain or a list of stages.

    >>> jw.to_config(jw.pipe(jw.make("CartPole-v1"), jw.time_limit(100)))["stages"]
    [{'name': 'time_limit', 'args': {'steps': 100}}]
    """
    config: dict[str, Any] = {"version": VERSION, "env": None}
    stages: Sequence[Stage]
    if isinstance(subject, Env):
        env = pipe(subject)
        bare, stages = env.lineage()[0], env.stages
        config["env"] = _call(bare, bare.name) if bare.recipe else None
    else:
        stages = lifted(subject if isinstance(subject, Sequence) else [subject])
        config["form"] = "list" if isinstance(subject, Sequence) else "stage"
    return config | {"stages": [_call(stage, repr(stage)) for stage in stages]}


def from_config(config: Mapping[str, Any], env: Env | None = None) -> Any:
    """Build what `to_config` saved, calling only registered factories.

    Args:
        config: What `to_config` gave, or the same written by hand.
        env: An env to put under the stages, in the place of the config's if that has one.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.time_limit(100))
    >>> jw.from_config(jw.to_config(env)) == env
    True
    >>> jw.from_config(jw.to_config([jw.frame_stack(2), jw.clip_action()]))
    [frame_stack(2), clip_action()]
    """
    with blame("from_config"):
        _require_keys(config, "a config", {"version", "env", "form", "stages"})
        if config.get("version") != VERSION:
            raise ValueError(
                f"this release reads version {VERSION}, got {config.get('version')!r}; "
                "set it, or upgrade jaxwrap if the config is newer"
            )
        stages = list(map(_build, config.get("stages") or ()))
        if env is not None or config.get("env") is not None:
            return pipe(_build(config["env"]) if env is None else env, *stages)
        if config.get("form") == "list":
            return stages
        if config.get("form") == "stage":
            return stages[0] if len(stages) == 1 else FACTORIES["chain"].build(*stages)
        raise ValueError(
            """the config names no env; pass one as env=, or add "form": "list" for its stages"""
        )


def _call(product: HasRecipe, title: str) -> dict[str, Any]:
    with blame(title):
        if (recipe := product.recipe) is None:
            raise ValueError(_UNREGISTERED)
        if isinstance(product, Stage) and product.is_altered:
            raise ValueError(
                "its factory has no way to say that it is frozen, tuned or deployed; save the "
                "stages as they were built, and do that after loading"
            )
        if _home(recipe.factory.build) != _home(FACTORIES[recipe.name].build):
            raise ValueError(
                f"in a config {recipe.name!r} means {_home(FACTORIES[recipe.name].build)}; "
                "give this factory a name of its own"
            )
        arguments = recipe.factory.saved_as(recipe.given()).items()
        return {
            "name": recipe.name,
            "args": {k: _encode(v) for k, v in arguments if not isinstance(v, jax.sharding.Mesh)},
        }


def _home(factory: Callable) -> str:
    return f"{factory.__module__}.{factory.__qualname__}"


def _build(call: Any) -> Any:
    _require_keys(call, "each env and stage", {"name", "args"})
    name, given = str(call.get("name")), call.get("args") or {}
    if name not in FACTORIES:
        near = difflib.get_close_matches(name, FACTORIES, cutoff=0)
        raise ValueError(f"no factory is registered as {name!r}; the nearest are {near}")
    if not isinstance(given, Mapping):
        raise ValueError(f"the args of {name} are a dict from names to values, got {given!r}")
    signature = inspect.signature(factory := FACTORIES[name].build)
    arguments = {k: _argument(signature.parameters.get(k), v) for k, v in given.items()}
    positional = _take_positional(signature, arguments)
    try:
        signature.bind(*positional, **arguments)
    except TypeError as error:
        raise ValueError(f"{name} {error}; it takes {list(signature.parameters)}") from None
    return factory(*positional, **arguments)


def _argument(parameter: inspect.Parameter | None, value: Any) -> Any:
    if parameter is None:
        return _decode(value)
    if isinstance(value, str) and (parameter.annotation is str or type(parameter.default) is str):
        return value
    value = _decode(value)
    is_count = (
        parameter.annotation in (int, Count, Latency)
        and isinstance(value, float)
        and value.is_integer()
    )
    return int(value) if is_count else value


def _take_positional(signature: inspect.Signature, arguments: dict[str, Any]) -> list:
    """Remove and return the arguments that cannot be passed by name, and those before them."""
    parameters = list(signature.parameters.values())
    unnamed = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL)]
    values: list = []
    for parameter in parameters[: parameters.index(unnamed[-1]) + 1] if unnamed else ():
        if parameter.name not in arguments:
            break
        value = arguments.pop(parameter.name)
        values += value if parameter.kind is parameter.VAR_POSITIONAL else [value]
    return values


def _require_keys(value: Any, what: str, allowed: set[str]) -> None:
    if not isinstance(value, Mapping) or set(value) - allowed:
        raise ValueError(f"{what} is a dict with the keys {sorted(allowed)}, got {value!r}")


def _encode(value: Any) -> Any:
    """JSON for an argument. What JSON lacks becomes a dict with one `__tag__` key."""
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not is_key(value):
        return {"__array__": [_encode(value.tolist()), value.dtype.name]}
    if isinstance(value, HasRecipe):
        if isinstance(value, Pipeline) and value.stages:
            raise ValueError(f"cannot save a pipeline with stages as an argument: {_UNREGISTERED}")
        return {"__call__": _call(value, repr(value))}
    if isinstance(value, Tunable):
        return {"__tunable__": _encode(value.arguments())}
    kind = type(value)  # exactly, since an enum or a named tuple would come back as its base
    if kind is float and not math.isfinite(value):
        return {"__float__": str(value)}
    if kind is str and _meant(value) is not value:
        return {"__str__": value}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return list(map(_encode, value))
    if kind is tuple:
        return {"__tuple__": list(map(_encode, value))}
    if kind is slice:
        return {"__slice__": [value.start, value.stop, value.step]}
    if value is Ellipsis:
        return {"__ellipsis__": []}
    if kind in (dict, OrderedDict):
        if all(type(key) is str and key not in _TAGS for key in value):
            return {key: _encode(item) for key, item in value.items()}
        return {"__dict__": [_encode(list(item)) for item in value.items()]}
    raise ValueError(
        f"cannot save the {kind.__name__} given as an argument, since it would not come back; "
        + _UNREGISTERED
    )


def _decode(value: Any) -> Any:
    if isinstance(value, Mapping):
        if len(value) == 1 and (tag := next(iter(value))) in _TAGS:
            return _TAGS[tag](value[tag])
        return {key: _decode(item) for key, item in value.items()}
    if isinstance(value, str):
        return _meant(value)
    if isinstance(value, Sequence) and not isinstance(value, tuple):
        return list(map(_decode, value))
    return value


def _meant(text: str) -> Any:
    return float(text) if _NUMBER.fullmatch(text) else _FLAGS.get(text.lower(), text)


_TAGS: dict[str, Callable[[Any], Any]] = {
    "__float__": float,
    "__str__": str,
    "__array__": lambda parts: np.array(*_decode(parts)),
    "__tuple__": lambda items: tuple(_decode(items)),
    "__slice__": lambda parts: slice(*parts),
    "__ellipsis__": lambda _: Ellipsis,
    "__call__": _build,
    "__tunable__": lambda arguments: tunable(**_decode(arguments)),
    "__dict__": lambda items: dict(_decode(items)),
}
