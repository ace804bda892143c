"""Recipes: the factory and arguments behind a stage.

A closure cannot be compared, pickled, printed or saved. The call that made it can.
"""

import contextlib
import copy
import dataclasses
import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, Self, TypeVar

import jax
import numpy as np

from jaxwrap.spaces.sampling import is_key

Arguments = ParamSpec("Arguments")
Product = TypeVar("Product")

FACTORIES: dict[str, Callable] = {}


class Recipe:
    """A call of a registered factory, with every argument by name."""

    def __init__(self, factory: Callable, call: inspect.BoundArguments):
        self.name = factory.__name__
        self.factory = factory
        self.call = call
        self.build = functools.partial(factory, *call.args, **call.kwargs)
        self.identity = factory, fingerprint(call.arguments)

    def given(self) -> dict[str, Any]:
        """The arguments, with `**kwargs` spread out."""
        arguments = dict(self.call.arguments)
        for name, parameter in self.call.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments.update(arguments.pop(name))
        return arguments

    def text(self, without: Sequence[str] = ()) -> str:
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


class Built:
    """Something that equals, pickles and prints as the recipe that made it, if one did."""

    recipe: Recipe | None = None

    def with_recipe(self, recipe: Recipe) -> Self:
        built = copy.copy(self)
        vars(built)["recipe"] = recipe
        return built

    def _identity(self) -> Hashable:
        return self.recipe.identity if self.recipe else tuple(map(fingerprint, vars(self).values()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Built) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (self.recipe.build, ()) if self.recipe else super().__reduce_ex__(protocol)


class _Function(Built):
    """A user's `Env -> Env` stage, which can then have a recipe."""

    def __init__(self, fn: Callable):
        self.fn = fn

    def __call__(self, env: Any) -> Any:
        return self.fn(env)

    def __repr__(self) -> str:
        return self.recipe.text() if self.recipe else repr(self.fn)


def register(factory: Callable[Arguments, Product]) -> Callable[Arguments, Product]:
    """Decorate a function that returns a stage or a pipeline.

    What it returns then compares by its arguments, pickles, prints its name, and can be
    saved in a config.

    >>> @jw.register
    ... def add_bonus(amount):
    ...     return jw.map_reward(lambda reward: reward + amount)
    >>> add_bonus(2), add_bonus(2) == add_bonus(amount=2)
    (add_bonus(2), True)
    """
    signature = inspect.signature(factory)

    @functools.wraps(factory)
    def build(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Product:
        with blame(factory.__name__):
            if args and hasattr(args[0], "spec") and "env" not in signature.parameters:
                raise TypeError(f"takes no env; write jw.pipe(env, jw.{factory.__name__}(...))")
            call = signature.bind(*_snapshot(args), **_snapshot(kwargs))
            call.apply_defaults()
            product: Any = factory(*call.args, **call.kwargs)
        if not isinstance(product, Built):
            if not callable(product):
                raise TypeError(
                    f"{factory.__name__} is registered, so it must return a stage or "
                    f"jw.pipe(env); got {type(product).__name__}"
                )
            product = _Function(product)
        if getattr(product, "fixed", None) and product.recipe:
            return product  # saved statistics and `freeze` go by the normaliser's own recipe
        return product.with_recipe(Recipe(build, call))

    # A built-in name keeps its meaning in configs; a user's is replaced when a cell reruns.
    earlier = FACTORIES.get(factory.__name__)
    if earlier is None or not earlier.__module__.startswith("jaxwrap."):
        FACTORIES[factory.__name__] = build
    return build


@contextlib.contextmanager
def blame(culprit: object) -> Iterator[None]:
    """Put a stage's name in front of the errors that it raises."""
    try:
        yield
    except Exception as error:
        if type(error) in (ValueError, TypeError):
            if not str(error).startswith(str(culprit)):
                error.args = (f"{culprit}: {error}",)
        else:
            error.add_note(f"Raised by {culprit}.")
        raise


def _snapshot(value: Any) -> Any:
    """A private copy of an argument, so that the caller's later edits change nothing."""
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not is_key(value):
        if isinstance(value, jax.core.Tracer):
            raise ValueError("arguments cannot be traced; build the pipeline outside jit and vmap")
        return np.array(value) if value.ndim else value.item()
    if isinstance(value, np.dtype) or (isinstance(value, type) and hasattr(value, "dtype")):
        return np.dtype(value).name
    if isinstance(value, Mapping) and not dataclasses.is_dataclass(value):
        items = [(key, _snapshot(item)) for key, item in value.items()]
        return OrderedDict(items) if isinstance(value, OrderedDict) else dict(items)
    if type(value) in (list, tuple):
        return type(value)(map(_snapshot, value))
    return value


class _Same:
    """Equal only for the very same object, which it keeps alive."""

    def __init__(self, value: object):
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


def fingerprint(value: Any) -> Any:
    """A hashable stand-in that is equal only for values that trace alike."""
    if isinstance(value, Built):
        return value
    if isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
        data = np.asarray(jax.random.key_data(value) if is_key(value) else value)
        return str(value.dtype), data.shape, data.tobytes()
    if isinstance(value, dict):
        return type(value), tuple(map(fingerprint, value.items()))
    if isinstance(value, list | tuple):
        return type(value), tuple(map(fingerprint, value))
    if isinstance(value, slice):
        return slice, value.start, value.stop, value.step
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            fields = (getattr(value, field.name) for field in dataclasses.fields(value))
            return type(value), tuple(map(fingerprint, fields))
        if hasattr(value, "step") and hasattr(value, "reset") and hasattr(value, "__dict__"):
            return type(value), tuple(map(_attribute, vars(value).items()))
    try:
        hash(value)
    except TypeError:
        return _Same(value)
    return type(value), value


def _attribute(item: tuple[str, Any]) -> Hashable:
    # An env may write to its own list or dict from a callback, so those are never shared.
    return fingerprint(item), _Same(item[1]) if isinstance(item[1], list | dict) else None


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 8 else f"<{value.dtype}{list(value.shape)}>"
    if isinstance(value, Built):
        return repr(value)
    if isinstance(value, jax.sharding.Mesh):
        return f"<{value.size} devices>" if value.size > 1 else "<1 device>"
    return getattr(value, "__name__", None) or repr(value)
