"""Questions about a function that tracing can answer without running it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, find_top_trace, jaxprs_in_params

from jaxwrap.spaces import Space

# Rough costs of one output element, in units of an addition.
_WEIGHTS = {"random_bits": 100, "random_fold_in": 100, "random_split": 100, "sort": 100}
_CALLBACK_COST = 1e9
_WHILE_TRIPS = 10
_SYMBOLIC_SIZE = 100


def abstract(space: Space, batch_shape: tuple[int, ...] = ()) -> Any:
    """A space's shapes and dtypes, to trace with."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(batch_shape + x.shape, x.dtype), space)


def abstract_key() -> Any:
    return jax.eval_shape(jax.random.key, 0)


def jaxpr_of(traced: ClosedJaxpr) -> Jaxpr:
    """The jaxpr of a closed jaxpr. From JAX 0.11 they are one class."""
    return traced if isinstance(traced, Jaxpr) else traced.jaxpr


def without_constants(traced: ClosedJaxpr) -> Jaxpr:
    """A jaxpr that holds none of `traced.consts`, and takes them before its other inputs."""
    jaxpr = jaxpr_of(traced)
    inputs, names = [*jaxpr.constvars, *jaxpr.invars], jaxpr.debug_info.with_unknown_names()
    return Jaxpr([], inputs, jaxpr.outvars, jaxpr.eqns, jaxpr.effects, names, jaxpr.is_high)


def run(jaxpr: Jaxpr, inputs: Sequence) -> list:
    """The results of a jaxpr without constants."""
    return jax.core.eval_jaxpr(jaxpr, [], *inputs)


def enclosing_traces() -> list:
    """The transformations that the caller runs in, innermost first. The last only evaluates."""
    traces: list = [find_top_trace(())]
    while (parent := getattr(traces[-1], "parent_trace", None)) is not None:
        traces.append(parent)
    return traces


def equations(jaxpr: Jaxpr, repeats: int = 1) -> Iterator[tuple[JaxprEqn, int]]:
    """Every operation in a jaxpr, with about how often it runs, or zero if it only holds others."""
    for equation in jaxpr.eqns:
        bodies = list(jaxprs_in_params(equation.params))
        if equation.params.get("branches_platforms"):  # only one of them is compiled
            bodies = bodies[:1]
        trips = {"scan": _number(equation.params.get("length")), "while": _WHILE_TRIPS}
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
    return math.prod(map(_number, getattr(variable.aval, "shape", ())))


def is_other_key(variable: Any) -> bool:
    """Whether a variable is a key of another type than threefry, JAX's default."""
    dtype = getattr(variable.aval, "dtype", bool)
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) and str(dtype) != "key<fry>"


def _number(length: Any) -> int:
    """A length, or a guess at one that `jax.export` leaves open."""
    return _SYMBOLIC_SIZE if jax.export.is_symbolic_dim(length) else length
