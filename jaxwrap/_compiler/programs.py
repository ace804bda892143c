"""A function as it is now, split into a program and the values that it closes over.

Equal programs can share compiled code, since the values are passed to it as arguments.
"""

import types
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

from jaxwrap._compiler import numbers
from jaxwrap._compiler.constants import unshare
from jaxwrap._compiler.structure import outline
from jaxwrap._compiler.tracing import enclosing_traces, jaxpr_of

# The parameters that hold the rules of a `custom_jvp` or a `custom_vjp`.
_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}


class Values(NamedTuple):
    """What a function closed over when it was traced."""

    arrays: list
    numbers: dict[str, Any]


class Program:
    """The operations of a traced function. It holds neither the function nor its `Values`."""

    def __init__(self, body: numbers.Body, inputs: Any, output_types: Any):
        self.output_types = output_types
        self._body, self._outputs = body, jax.tree.structure(output_types)
        self._key = outline(body, _exact), inputs, self._outputs
        self._hash = hash(self._key)

    def given(self, values: Values) -> Callable[..., Any]:
        """The function again. Call this outside a loop, so that the loop does not unpack them."""
        body = self._body
        scalars = numbers.unpacked([x.aval for x in numbers.numbers(body)], values.numbers)
        arrays = [numbers.as_type(x, var.aval) for x, var in zip(values.arrays, body.invars)]

        def function(*args: Any) -> Any:
            results = numbers.evaluate(body, scalars, *arrays, *jax.tree.leaves(args))
            return jax.tree.unflatten(self._outputs, results)

        return function

    def can_be_shared(self) -> bool:
        """Whether an equal program may stand in for this one, here and now.

        Custom derivative rules are made anew by each trace and cannot be compared. So equality
        leaves them out, which will do only where nothing can be differentiated.
        """
        return not (_may_be_differentiated() and _has_custom_derivatives(self._body))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key == other._key


def trace(fn: Callable[..., Any], *args: Any) -> tuple[Program, Values]:
    # A new function each time, or JAX would answer from its cache.
    traced, output_types = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(*args)
    jaxpr = jaxpr_of(traced)
    body = numbers.Body([*jaxpr.constvars, *jaxpr.invars], jaxpr.eqns, jaxpr.outvars)
    unshare(body)
    # A copy, since the caller may write to a NumPy array while the program is still running.
    arrays = [x if isinstance(x, jax.Array | jax.Ref) else np.array(x) for x in traced.consts]
    values = Values(arrays, numbers.packed(list(numbers.numbers(body))))
    return Program(body, jax.tree.structure(args), output_types), values


def _may_be_differentiated() -> bool:
    """False only for a call that runs at once, or under nothing but `vmap`."""
    return any(type(x).__name__ not in ("BatchTrace", "EvalTrace") for x in enclosing_traces())


def _has_custom_derivatives(jaxpr: Any) -> bool:
    return any(
        not _RULES.isdisjoint(equation.params)
        or any(map(_has_custom_derivatives, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def _exact(parameter: str, value: Any) -> Any:
    """Equal only for values that act alike, custom derivative rules aside."""
    if parameter in _RULES:
        return None
    if isinstance(value, types.FunctionType) and value.__module__ == "jax._src.debugging":
        # `jax.debug.callback` wraps the user's function in a new one at each trace.
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, *(_exact(parameter, item) for item in held)
    if isinstance(value, dict):
        return tuple((key, _exact(parameter, item)) for key, item in value.items())
    try:
        hash(value)
    except TypeError:
        return object()
    return type(value), value
