"""The numbers that are written into a jaxpr, and running it with others in their place.

Those in a `cond`, `scan` or `while_loop` count. Those in a `jit` are that function's own.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from jaxwrap._compiler.tracing import jaxpr_of


class Body(NamedTuple):
    """A jaxpr that takes its constants as its first inputs, and so does not keep them alive."""

    invars: list
    eqns: list[JaxprEqn]
    outvars: list


def is_number(atom: Any, user: JaxprEqn | None = None) -> bool:
    """Whether this operand of `user`, or this output, is passed as an argument."""
    if not isinstance(atom, Literal) or isinstance(atom.val, jax.Array):
        return False
    aval: Any = atom.aval
    if getattr(aval, "shape", None) != () or aval.dtype == jax.dtypes.float0:
        return False
    if user is not None and user.params.get("name") == "_randint":
        return False  # it divides by its range, which is slow unless XLA sees that
    # XLA makes these powers many times faster, but only if it sees the exponent.
    is_exponent = user is not None and user.primitive.name == "pow" and atom is user.invars[1]
    return not (is_exponent and atom.val in (0.5, 2, 3))


def bodies(equation: JaxprEqn) -> Sequence[Any]:
    """The jaxprs of an equation whose numbers count."""
    name, params = equation.primitive.name, equation.params
    if name == "cond" and not params.get("branches_platforms"):
        found = params["branches"]
    elif name == "while":
        found = params["cond_jaxpr"], params["body_jaxpr"]
    elif name == "scan":
        found = (params["jaxpr"],)
    else:
        return ()
    return () if any(body.consts for body in found) else list(map(jaxpr_of, found))


def numbers(body: Body) -> Iterator[Any]:
    """In the order in which `evaluate` takes them."""
    for equation in body.eqns:
        yield from (atom for atom in equation.invars if is_number(atom, equation))
        for inner in bodies(equation):
            yield from numbers(inner)
    yield from filter(is_number, body.outvars)


def evaluate(body: Body, replacements: Sequence[jax.Array], *inputs: Any) -> list:
    values, remaining = dict(zip(body.invars, inputs, strict=True)), iter(replacements)

    def read(atom: Any, user: JaxprEqn | None = None) -> Any:
        if is_number(atom, user):
            return next(remaining)
        return atom.val if isinstance(atom, Literal) else values[atom]

    def function(inner: Body) -> Callable[..., list]:
        own = list(itertools.islice(remaining, len(list(numbers(inner)))))
        return functools.partial(evaluate, inner, own)

    for equation in body.eqns:
        primitive, params = equation.primitive, equation.params
        operands = [read(atom, equation) for atom in equation.invars]
        with equation.ctx.manager:
            if functions := list(map(function, bodies(equation))):
                results = _CONTROL_FLOW[primitive.name](params, functions, operands)
            else:
                results = primitive.bind(*operands, **primitive.get_bind_params(params))
        values.update(zip(equation.outvars, results if primitive.multiple_results else [results]))
    return list(map(read, body.outvars))


def packed(literals: Sequence[Any]) -> dict[str, np.ndarray]:
    """One array for each dtype, since each argument of a call costs a transfer."""
    groups: dict[Any, list] = {}
    for literal in literals:
        groups.setdefault(literal.aval.dtype, []).append(literal.val)
    return {dtype.name: np.array(values, dtype) for dtype, values in groups.items()}


def unpacked(types: Sequence[Any], arrays: dict[str, jax.Array]) -> list[jax.Array]:
    remaining = {name: iter(jax.numpy.unstack(array)) for name, array in arrays.items()}
    return [as_type(next(remaining[aval.dtype.name]), aval) for aval in types]


def as_type(x: jax.Array, aval: Any) -> jax.Array:
    """`x`, weakly typed again if it was before it went through NumPy."""
    if not getattr(aval, "weak_type", False):
        return x
    return jax.lax.convert_element_type_p.bind(x, new_dtype=x.dtype, weak_type=True, sharding=None)


def _cond(params: dict, branches: list[Callable], operands: list) -> list:
    return jax.lax.switch(operands[0], branches, *operands[1:])


def _while(params: dict, functions: list[Callable], operands: list) -> list:
    (test, step), first = functions, params["cond_nconsts"]
    second = first + params["body_nconsts"]
    return jax.lax.while_loop(
        lambda carry: test(*operands[:first], *carry)[0],
        lambda carry: step(*operands[first:second], *carry),
        operands[second:],
    )


def _scan(params: dict, functions: list[Callable], operands: list) -> list:
    if "num_consts" in params:  # JAX 0.10
        fixed, carried = params["num_consts"], params["num_carry"]
    else:
        fixed, carried, _ = map(len, params["ft_in"].unpack())

    def step(carry: list, inputs: list) -> tuple[list, list]:
        results = functions[0](*operands[:fixed], *carry, *inputs)
        return results[:carried], results[carried:]

    settings = {name: params[name] for name in ("length", "reverse", "unroll")}
    start, inputs = operands[fixed : fixed + carried], operands[fixed + carried :]
    carry, stacked = jax.lax.scan(step, start, inputs, **settings)
    return [*carry, *stacked]


_CONTROL_FLOW = {"cond": _cond, "while": _while, "scan": _scan}
