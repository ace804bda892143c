"""What a traced function computes, as a value that can be compared and hashed.

A jaxpr's text will not do: it is the same for different callbacks and nested constants.
"""

import enum
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxwrap._compiler.numbers import Body, bodies, is_number
from jaxwrap.spaces.sampling import is_key

_PLAIN = int | float | complex | str | bytes | np.dtype | np.generic | enum.Enum | None


def structure(jaxpr: Jaxpr | ClosedJaxpr) -> Hashable:
    """Equal for the same operations, wired alike, on the same constants.

    Of a parameter that is not data, such as a callback, only the type counts.
    """
    return _of_jaxpr(jaxpr, _StandIns(lambda _, x: type(x).__name__, Constant), with_numbers=True)


def outline(body: Body, opaque: Callable[[str, Any], Hashable]) -> Hashable:
    """`structure` without the values of the body's `numbers`, to keep and compare later.

    `opaque(name, value)` gives what stands for a parameter that is not data.
    """
    return _of_jaxpr(body, _StandIns(opaque, _lasting_constant), with_numbers=False)


class _StandIns(NamedTuple):
    opaque: Callable[[str, Any], Hashable]
    constant: Callable[[Any], Hashable]


def _of_jaxpr(jaxpr: Any, stand_ins: _StandIns, with_numbers: bool) -> Hashable:
    positions: dict[Any, int] = {}

    def defined(variables: list) -> tuple:
        for variable in variables:
            positions[variable] = len(positions)
        return tuple(variable.aval for variable in variables)

    def used(atom: Any, user: Any = None) -> Hashable:
        if not isinstance(atom, Literal):
            return positions[atom]
        if not with_numbers and is_number(atom, user):
            return atom.aval
        return atom.aval, stand_ins.constant(atom.val)

    def parameters(equation: Any) -> tuple:
        keeps_numbers = with_numbers or not bodies(equation)
        return tuple(
            (name, _of_parameter(name, value, stand_ins, keeps_numbers))
            for name, value in equation.params.items()
        )

    constants = tuple(map(stand_ins.constant, getattr(jaxpr, "consts", ())))
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    inputs = defined([*getattr(jaxpr, "constvars", ()), *jaxpr.invars])
    operations = tuple(
        (
            equation.primitive,
            parameters(equation),
            stand_ins.opaque("ctx", equation.ctx),
            tuple(used(atom, equation) for atom in equation.invars),
            defined(equation.outvars),
        )
        for equation in jaxpr.eqns
    )
    return inputs, constants, operations, tuple(map(used, jaxpr.outvars))


def _of_parameter(name: str, value: Any, stand_ins: _StandIns, with_numbers: bool) -> Hashable:
    if isinstance(value, _PLAIN):
        return type(value).__name__, value
    if isinstance(value, tuple | list):
        return tuple(_of_parameter(name, item, stand_ins, with_numbers) for item in value)
    if isinstance(value, Jaxpr | ClosedJaxpr):
        return _Nested(value, stand_ins, with_numbers)
    if isinstance(value, np.ndarray | jax.Array):
        return stand_ins.constant(value)
    return stand_ins.opaque(name, value)


class _Nested:
    """A jaxpr in another. JAX gives the same one for each call of a `jit`, so most go unread."""

    def __init__(self, jaxpr: Jaxpr | ClosedJaxpr, stand_ins: _StandIns, with_numbers: bool):
        self._jaxpr, self._stand_ins, self._with_numbers = jaxpr, stand_ins, with_numbers

    @functools.cached_property
    def _structure(self) -> Hashable:
        return _of_jaxpr(self._jaxpr, self._stand_ins, self._with_numbers)

    def __hash__(self) -> int:
        return len(self._jaxpr.eqns)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Nested):
            return False
        return self._jaxpr is other._jaxpr or self._structure == other._structure


def _lasting_constant(value: Any) -> Hashable:
    # A NumPy array may have been written to since the code that holds it was compiled.
    return Constant(value) if isinstance(value, jax.Array) or not np.ndim(value) else object()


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
