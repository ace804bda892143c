"""Which inputs a function only hands on, and which it computes with."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Literal
from jax.interpreters.partial_eval import dce_jaxpr


class Forwarding:
    """A trace of `fn(*args)`. Inputs and outputs are numbered in the order of their leaves."""

    def __init__(self, fn: Callable[..., Any], *args: Any):
        traced, self.result = jax.make_jaxpr(fn, return_shape=True)(*args)
        self._jaxpr = traced.jaxpr
        self.sources: list[int | None] = _sources(self._jaxpr)
        """For each output, the input that it is, or `None` if it is computed."""

    def inputs_behind(self, outputs: list[bool]) -> list[bool]:
        """For each input, whether any of the marked outputs depends on it."""
        return dce_jaxpr(self._jaxpr, outputs)[1]


def _sources(jaxpr: Any) -> list[int | None]:
    known: dict[Any, int | None] = {variable: i for i, variable in enumerate(jaxpr.invars)}

    def source(variable: Any) -> int | None:
        return None if isinstance(variable, Literal) else known.get(variable)

    for equation in jaxpr.eqns:
        name, inputs, outputs = equation.primitive.name, equation.invars, equation.outvars
        if name == "jit":
            for output, index in zip(outputs, _sources(equation.params["jaxpr"])):
                known[output] = None if index is None else source(inputs[index])
        elif name in ("convert_element_type", "copy", "stop_gradient"):
            is_same = inputs[0].aval.dtype == outputs[0].aval.dtype
            known[outputs[0]] = source(inputs[0]) if is_same else None
    return list(map(source, jaxpr.outvars))
