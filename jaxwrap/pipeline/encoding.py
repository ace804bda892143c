"""A factory's argument as JSON, and back."""

import functools
import math
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxwrap.core.recipe import HasRecipe
from jaxwrap.core.tunable import Tunable, tunable
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces.sampling import is_key

# What YAML leaves as a string though a number was meant, and flags that were typed in quotes.
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)[eE][-+]?\d+|inf)")
_FLAGS = {"true": True, "false": False}

UNREGISTERED = (
    "a config holds no code; make this in a function that takes plain arguments, "
    "and decorate that with @jw.register"
)

_TAGS: dict[str, Callable[[Any], Any]] = {
    "__float__": float,
    "__str__": str,
    "__array__": lambda parts: np.array(*parts),
    "__tuple__": tuple,
    "__slice__": lambda parts: slice(*parts),
    "__ellipsis__": lambda _: Ellipsis,
    "__tunable__": lambda arguments: tunable(**arguments),
    "__dict__": dict,
}
_KNOWN = {*_TAGS, "__call__"}


def encode(value: Any, call: Callable[[HasRecipe, str], dict]) -> Any:
    """What JSON lacks becomes a dict with one `__tag__` key. `call` saves a stage or an env."""
    again = functools.partial(encode, call=call)
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not is_key(value):
        return {"__array__": [again(value.tolist()), value.dtype.name]}
    if isinstance(value, HasRecipe):
        if isinstance(value, Pipeline) and value.stages:
            raise ValueError(f"cannot save a pipeline with stages as an argument: {UNREGISTERED}")
        return {"__call__": call(value, repr(value))}
    if isinstance(value, Tunable):
        return {"__tunable__": again(value.arguments())}
    kind = type(value)  # exactly, since an enum or a named tuple would come back as its base
    if kind is float and not math.isfinite(value):
        return {"__float__": str(value)}
    if kind is str and _meant(value) is not value:
        return {"__str__": value}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return list(map(again, value))
    if kind is tuple:
        return {"__tuple__": list(map(again, value))}
    if kind is slice:
        return {"__slice__": [value.start, value.stop, value.step]}
    if value is Ellipsis:
        return {"__ellipsis__": []}
    if kind in (dict, OrderedDict):
        if all(type(key) is str and key not in _KNOWN for key in value):
            return {key: again(item) for key, item in value.items()}
        return {"__dict__": [again(list(item)) for item in value.items()]}
    raise ValueError(
        f"cannot save the {kind.__name__} given as an argument, since it would not come back; "
        + UNREGISTERED
    )


def decode(value: Any, build: Callable[[Any], Any]) -> Any:
    """What `encode` was given. `build` makes a stage or an env from its saved call."""
    again = functools.partial(decode, build=build)
    if isinstance(value, Mapping):
        if len(value) == 1 and (tag := next(iter(value))) in _KNOWN:
            if tag == "__call__":
                return build(value[tag])
            return _TAGS[tag](value[tag] if tag == "__str__" else again(value[tag]))
        return {key: again(item) for key, item in value.items()}
    if isinstance(value, str):
        return _meant(value)
    if isinstance(value, Sequence) and not isinstance(value, tuple):
        return list(map(again, value))
    return value


def _meant(text: str) -> Any:
    return float(text) if _NUMBER.fullmatch(text) else _FLAGS.get(text.lower(), text)
