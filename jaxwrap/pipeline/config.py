"""A pipeline as a plain, versioned, JSON-ready dict."""

import difflib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from jaxwrap.core.env import Env
from jaxwrap.core.errors import blame
from jaxwrap.core.options import Count, Latency
from jaxwrap.core.recipe import HasRecipe
from jaxwrap.core.stage import Stage
from jaxwrap.pipeline.encoding import UNREGISTERED, decode, encode
from jaxwrap.pipeline.pipe import StageLike, lifted, pipe
from jaxwrap.pipeline.registry import FACTORIES

VERSION = 1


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
            raise ValueError(UNREGISTERED)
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
            "args": {
                k: encode(v, _call) for k, v in arguments if not isinstance(v, jax.sharding.Mesh)
            },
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
        return decode(value, _build)
    if isinstance(value, str) and (parameter.annotation is str or type(parameter.default) is str):
        return value
    value = decode(value, _build)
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
