"""What a traced function computes, as a value that can be compared and hashed.

A jaxpr's text will not do: it is the same for different callbacks and nested constants.
"""

import enum
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxwrap.spaces.sampling import is_key

_PLAIN = int | float | complex | str | bytes | np.dtype | np.generic | enum.Enum | None


def structure(jaxpr: Jaxpr | ClosedJaxpr, opaque: Callable[[Any], Hashable] = type) -> Hashable:
    """Equal for the same operations, wired alike, on the same constants.

    `opaque` gives what stands for a parameter that is not data, such as a callback.
    """
    seen: dict[int, Hashable] = {}

    def of_parameter(value: Any) -> Hashable:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            if id(value) not in seen:
                seen[id(value)] = of_jaxpr(value)
            return seen[id(value)]
        if isinstance(value, tuple | list):
            return tuple(map(of_parameter, value))
        if isinstance(value, np.ndarray | jax.Array):
            return Constant(value)
        return value if isinstance(value, _PLAIN) else opaque(value)

    def of_jaxpr(jaxpr: Any) -> Hashable:
        numbers: dict[Any, int] = {}

        def defined(variables: list) -> tuple:
            for variable in variables:
                numbers[variable] = len(numbers)
            return tuple(variable.aval for variable in variables)

        def used(atoms: list) -> tuple:
            return tuple(
                (x.aval, Constant(x.val)) if isinstance(x, Literal) else numbers[x] for x in atoms
            )

        inputs = defined([*jaxpr.constvars, *jaxpr.invars])
        operations = tuple(
            (
                equation.primitive,
                tuple((name, of_parameter(value)) for name, value in equation.params.items()),
                used(equation.invars),
                defined(equation.outvars),
            )
            for equation in jaxpr.eqns
        )
        constants = tuple(map(Constant, getattr(jaxpr, "consts", ())))
        return inputs, constants, operations, used(jaxpr.outvars)

    return of_jaxpr(jaxpr)


class Constant:
    """An array that equals another with the same bits. A traced one equals only itself."""

    __slots__ = ("value",)

    def __init__(self, value: Any):
        self.value = value

    def __hash__(self) -> int:
        return 0  # its type is hashed beside it

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Constant):
            return False
        ours, theirs = self.value, other.value
        if ours is theirs:
            return True
        if any(isinstance(x, jax.core.Tracer | jax.Ref) for x in (ours, theirs)):
            return False
        return _bits(ours) == _bits(theirs)


def _bits(value: Any) -> tuple:
    if is_key(value):
        with jax.core.eval_context():
            value = jax.random.key_data(value)
    array = np.asarray(value)
    return array.dtype, array.shape, array.tobytes()
