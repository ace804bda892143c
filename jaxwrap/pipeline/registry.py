"""Registered factories, whose products remember the call that made them."""

import dataclasses
import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core.env import Env
from jaxwrap.core.errors import blame
from jaxwrap.core.recipe import Factory, HasRecipe, Recipe
from jaxwrap.core.tunable import Tunable
from jaxwrap.pipeline.function_stage import FunctionStage
from jaxwrap.pipeline.tuned_stage import INJECTING, TunedStage
from jaxwrap.spaces.sampling import is_key

Arguments = ParamSpec("Arguments")
Product = TypeVar("Product")

FACTORIES: dict[str, Factory] = {}


def register(factory: Callable[Arguments, Product]) -> Callable[Arguments, Product]:
    """Decorate a function that returns a stage or a pipeline.

    What it returns then compares by its arguments, pickles, prints its name, and can be
    saved in a config. It behaves as it would undecorated.

    Args:
        factory: The function. A config calls it by its name.

    >>> @jw.register
    ... def add_bonus(amount):
    ...     return jw.map_reward(lambda reward: reward + amount)
    >>> add_bonus(2), add_bonus(2) == add_bonus(amount=2)
    (add_bonus(2), True)
    """
    return _registered(factory, built_in=False)


def builtin(factory: Callable[Arguments, Product], **options: Any) -> Callable[Arguments, Product]:
    """`register` for jaxwrap's own factories, which read nothing but their arguments.

    `options` are those of `Factory`; give them with `builtin_with`.
    """
    return _registered(factory, built_in=True, **options)


def builtin_with(
    **options: Any,
) -> Callable[[Callable[Arguments, Product]], Callable[Arguments, Product]]:
    return lambda factory: builtin(factory, **options)


def _registered(
    fn: Callable[Arguments, Product], built_in: bool, **options: Any
) -> Callable[Arguments, Product]:
    signature = inspect.signature(fn)

    @functools.wraps(fn)
    def build(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Product:
        with blame(fn.__name__):
            if built_in and args and isinstance(args[0], Env):
                raise TypeError(f"takes no env; write jw.pipe(env, jw.{fn.__name__}(...))")
            call = signature.bind(*_snapshot(args), **_snapshot(kwargs))
            call.apply_defaults()
            if built_in:
                _require_flags(call)
            product: Any = _tuned(factory, call) or fn(*call.args, **call.kwargs)
        if not isinstance(product, HasRecipe):
            if not callable(product):
                raise TypeError(
                    f"{fn.__name__} is registered, so it must return a stage or "
                    f"jw.pipe(env); got {type(product).__name__}"
                )
            product = FunctionStage(product)
        return product.with_recipe(Recipe(factory, call))

    factory = Factory(build, built_in, **options)
    # A built-in name keeps its meaning in configs; a user's is replaced when a cell reruns.
    if fn.__name__ not in FACTORIES or not FACTORIES[fn.__name__].built_in:
        FACTORIES[fn.__name__] = factory
    return build


def _tuned(factory: Factory, call: inspect.BoundArguments) -> TunedStage | None:
    """The stage for a call that has tunables among its arguments."""
    found: list[Tunable] = []
    for name, argument in call.arguments.items():
        first = len(found)
        _substituted(argument, found.append)
        if name in factory.tunables:
            found[first:] = map(factory.tunables[name], found[first:])
    if not found:
        return None

    def at(values: Mapping[str, Any]) -> Any:
        args, kwargs = _substituted((call.args, call.kwargs), lambda each: values[each.name])
        return factory.build(*args, **kwargs)

    return TunedStage(at, tuple(dict.fromkeys(found)), at({x.name: x.default for x in found}))


def _substituted(value: Any, substitute: Callable[[Tunable], Any]) -> Any:
    if isinstance(value, Tunable):
        return substitute(value)
    if type(value) in (dict, OrderedDict):
        return type(value)((key, _substituted(x, substitute)) for key, x in value.items())
    if type(value) in (list, tuple):
        return type(value)(_substituted(x, substitute) for x in value)
    return value


def _require_flags(call: inspect.BoundArguments) -> None:
    for name, value in call.arguments.items():
        is_flag = call.signature.parameters[name].annotation in (bool, bool | None)
        if is_flag and value not in (True, False, None):
            raise ValueError(f"{name} must be True or False, got {value!r}")


def _snapshot(value: Any) -> Any:
    """A private copy of an argument, so that the caller's later edits change nothing."""
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not is_key(value):
        if isinstance(value, jax.Array) and INJECTING.get():
            return value
        if isinstance(value, jax.core.Tracer):
            raise ValueError(
                "an option cannot be traced. Build the pipeline outside jit and vmap, with "
                "jw.tunable('x', default) in its place, and call reset(key, tuned={'x': value})"
            )
        return np.array(value) if value.ndim else value.item()
    is_numpy_type = isinstance(value, type) and issubclass(value, np.generic)
    if is_numpy_type or isinstance(value, np.dtype | type(jnp.float32)):
        return np.dtype(value).name
    if isinstance(value, Mapping) and not dataclasses.is_dataclass(value):
        items = [(key, _snapshot(item)) for key, item in value.items()]
        return OrderedDict(items) if isinstance(value, OrderedDict) else dict(items)
    if type(value) in (list, tuple):
        return type(value)(map(_snapshot, value))
    return value
