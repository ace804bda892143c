"""Questions about a function that tracing can answer without running it."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from jaxwrap.spaces import Space

# Rough costs of one output element, in units of an addition.
_WEIGHTS = {"random_bits": 100, "random_fold_in": 100, "random_split": 100, "sort": 100}
_CALLBACK_COST = 1e9
_WHILE_TRIPS = 10


def abstract(space: Space, batch_shape: tuple[int, ...] = ()) -> Any:
    """A space's shapes and dtypes, to trace with."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(batch_shape + x.shape, x.dtype), space)


def abstract_key() -> Any:
    return jax.eval_shape(jax.random.key, 0)


def reads(fn: Callable[..., Any], **inputs: Any) -> set[str]:
    """The names of the inputs that `fn`'s result depends on."""
    jaxpr = jax.make_jaxpr(lambda inputs: fn(**inputs))(inputs).jaxpr
    _, used = dce_jaxpr(jaxpr, True)
    flags = jax.tree.unflatten(jax.tree.structure(inputs), used)
    return {name for name, flag in flags.items() if any(jax.tree.leaves(flag))}


def equations(jaxpr: Jaxpr, repeats: int = 1) -> Iterator[tuple[JaxprEqn, int]]:
    """Every operation in a jaxpr, with about how often it runs, or zero if it only holds others."""
    for equation in jaxpr.eqns:
        bodies = list(jaxprs_in_params(equation.params))
        if equation.params.get("branches_platforms"):  # only one of them is compiled
            bodies = bodies[:1]
        trips = {"scan": equation.params.get("length"), "while": _WHILE_TRIPS}
        for body in bodies:
            yield from equations(body, repeats * (trips.get(equation.primitive.name) or 1))
        yield equation, 0 if bodies else repeats


def cost(jaxpr: Jaxpr) -> float:
    """An estimate of the work in a jaxpr, good to a small factor."""
    total = 0.0
    for equation, repeats in equations(jaxpr):
        name = equation.primitive.name
        work = sum(map(size, equation.outvars)) * _WEIGHTS.get(name, 1)
        total += repeats * (_CALLBACK_COST if "callback" in name else work)
    return total


def size(variable: Any) -> int:
    return math.prod(getattr(variable.aval, "shape", ()))
