"""Recipes: the factory and arguments behind a stage or an env.

A closure cannot be compared, pickled, printed or saved. The call that made it can. A recipe
never decides what a stage does.
"""

import dataclasses
import enum
import functools
import hashlib
import inspect
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxwrap.core.tunable import Tunable
from jaxwrap.spaces import Leaf

_PLAIN = int | float | str | bytes | enum.Enum | Leaf | Tunable | jax.sharding.Mesh | None


class Immutable:
    """A deep copy, such as `dataclasses.asdict` makes of a config, need not go into it."""

    def __deepcopy__(self, memo: dict) -> Any:
        return self


class Factory(NamedTuple):
    """A registered function."""

    build: Callable[..., Any]
    built_in: bool
    incidental: tuple[str, ...] = ()
    """Arguments that may differ between pipelines that take one another's states."""
    saved_as: Callable[[dict[str, Any]], dict[str, Any]] = dict
    """From the arguments to those that a config holds."""
    tunables: Mapping[str, Callable[[Tunable], Tunable]] = {}
    """By argument: what checks a tunable that stands for it, and adds the option's limits."""


class Recipe(Immutable):
    """A call of a registered factory, with every argument by name."""

    def __init__(self, factory: Factory, call: inspect.BoundArguments):
        self.factory, self.call, self.name = factory, call, factory.build.__name__
        self.build = functools.partial(factory.build, *call.args, **call.kwargs)
        objects: list[Any] = []
        self.identity = factory.build, _fingerprint(call.arguments, objects)
        nested = [x.recipe if isinstance(x, HasRecipe) else None for x in objects]
        self.is_plain: bool = all(recipe and recipe.is_plain for recipe in nested)
        """Whether the arguments are only data, and no function or object of the user's."""
        self.is_certain: bool = factory.built_in and all(r and r.is_certain for r in nested)
        """Whether equal recipes are certain to compute the same: no user's code is in it."""

    def given(self) -> dict[str, Any]:
        """The arguments, with `**kwargs` spread out."""
        arguments = dict(self.call.arguments)
        for name, parameter in self.call.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments.update(arguments.pop(name))
        return arguments

    def text(self, without: Collection[str] = ()) -> str:
        """The call as one would type it."""
        parameters = self.call.signature.parameters
        words: list[str] = []
        in_order = True
        for name, value in self.given().items():
            parameter = parameters.get(name)
            is_default = parameter and fingerprint(value) == fingerprint(parameter.default)
            if is_default or name in without:
                in_order = False
            elif parameter and parameter.kind is parameter.VAR_POSITIONAL:
                words += map(_text, value)
            else:
                positional = parameter and parameter.kind is not parameter.KEYWORD_ONLY
                in_order &= bool(positional) and not isinstance(value, bool)
                words.append(_text(value) if in_order else f"{name}={_text(value)}")
        return f"{self.name}({', '.join(words)})"


class HasRecipe(Immutable):
    """A stage or a pipeline, which a registered factory may have made."""

    recipe: Recipe | None = None

    def with_recipe(self, recipe: Recipe) -> Any:
        raise NotImplementedError


class SameObject:
    """Equal only for the very same object, which it keeps alive."""

    def __init__(self, value: object):
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SameObject) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


def fingerprint(value: Any) -> Hashable:
    """A hashable stand-in that is equal for equal arguments."""
    return _fingerprint(value, [])


def _fingerprint(value: Any, objects: list) -> Any:
    """`fingerprint`, which adds to `objects` whatever in the value is not plain data."""
    if isinstance(value, _PLAIN) or value is Ellipsis:
        return type(value), value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else value
        return type(value), tuple(_fingerprint(item, objects) for item in items)
    if isinstance(value, slice):
        return slice, value.start, value.stop, value.step
    if isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        with jax.core.eval_context():
            data = np.asarray(jax.random.key_data(value) if is_key else value)
        return value.dtype, _fingerprint(data, objects)
    objects.append(value)
    if isinstance(value, HasRecipe):
        return value
    if "__dataclass_fields__" in vars(type(value)):  # not a subclass, which may hold more
        return type(value), fingerprint([getattr(value, f.name) for f in dataclasses.fields(value)])
    try:
        hash(value)
    except TypeError:
        return SameObject(value)
    return type(value), value


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 8 else f"<{value.dtype}{list(value.shape)}>"
    if isinstance(value, jax.sharding.Mesh):
        return f"<{value.size} devices>" if value.size > 1 else "<1 device>"
    return getattr(value, "__name__", None) or repr(value)
