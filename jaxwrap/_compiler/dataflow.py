"""Whether a traced function hands on a marked value as it got it."""

from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import Literal, jaxprs_in_params

# These move flags about, or join those of several steps.
_PASSING = {
    *("broadcast_in_dim", "concatenate", "convert_element_type", "copy", "dynamic_slice"),
    *("or", "reduce_or", "reshape", "slice", "squeeze", "stack"),
}


def mark(x: jax.Array, label: str) -> jax.Array:
    """`x`, with a label that shows in a trace and compiles to nothing."""
    return checkpoint_name(x, f"jaxwrap/{label}")


def has_mark(jaxpr: Any, label: str) -> bool:
    return any(_is_mark(equation, label) or _holds(equation, label) for equation in jaxpr.eqns)


def hands_on(jaxpr: Any, output: int, label: str) -> bool:
    """Whether an output is made only of values marked `label`."""
    return _inputs_behind(jaxpr, output, label) == set()


def _inputs_behind(jaxpr: Any, output: int, label: str) -> set[int] | None:
    """The inputs that an output is made of, besides marked values. `None` if it is computed."""
    makers = {variable: equation for equation in jaxpr.eqns for variable in equation.outvars}
    inputs, pending = set(), [jaxpr.outvars[output]]
    while pending:
        variable = pending.pop()
        if isinstance(variable, Literal) or variable in jaxpr.constvars:
            return None
        if (equation := makers.get(variable)) is None:
            inputs.add(jaxpr.invars.index(variable))
        elif equation.primitive.name == "jit":
            position = equation.outvars.index(variable)
            if (used := _inputs_behind(equation.params["jaxpr"], position, label)) is None:
                return None
            pending += [equation.invars[index] for index in used]
        elif equation.primitive.name in _PASSING:
            pending += [x for x in equation.invars if x.aval.dtype == bool] or equation.invars
        elif equation.primitive.name == "select_n":
            pending += equation.invars[1:]
        elif not (_is_mark(equation, label) or _holds(equation, label)):  # a loop is trusted
            return None
    return inputs


def _is_mark(equation: Any, label: str) -> bool:
    return equation.primitive.name == "name" and equation.params["name"] == f"jaxwrap/{label}"


def _holds(equation: Any, label: str) -> bool:
    return any(has_mark(body, label) for body in jaxprs_in_params(equation.params))
