"""Hints to XLA's CPU compiler. None changes a result, beyond rounding."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jaxlib
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, jaxpr_as_fun

from jaxwrap._compiler import tracing
from jaxwrap._compiler.kernel import one_kernel

# Add a version once a long run of tests/compiler/test_programs.py passes on it.
TESTED_VERSIONS = ("0.10.", "0.11.", "0.12.")

_TRIGONOMETRY = {"sin", "cos", "tan"}
_HASHES = {"random_bits", "random_fold_in", "random_split"}


def are_on() -> bool:
    """Hints rest on the order of XLA's passes, which any release may change."""
    return all(package.__version__.startswith(TESTED_VERSIONS) for package in (jax, jaxlib))


def with_hints(fn: Callable[..., Any], *args: Any) -> Any:
    """`fn(*args)`, with each sine computed once and each small hash as one kernel.

    XLA takes a sine for cheap and repeats it in every expression that uses it, but on a CPU it
    is a library call. And it splits a hash into some ninety operations, dispatched one by one,
    which pays only when the hash has several outputs for each env.
    """
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
    outputs = evaluate(traced, jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def evaluate(traced: ClosedJaxpr, inputs: Sequence) -> list:
    """The flat results of a closed jaxpr, with the hints of `with_hints` if they are on."""
    if not are_on():
        return jaxpr_as_fun(traced)(*inputs)

    # Jitted, so that what an env calls many times is traced once. The cache ends with this call.
    @functools.cache
    def hinted(inner: ClosedJaxpr) -> Callable[..., list]:
        return jax.jit(functools.partial(_evaluate, hinted, inner))

    return _evaluate(hinted, traced, *inputs)


def _evaluate(hinted: Callable, traced: ClosedJaxpr, *inputs: Any) -> list:
    jaxpr = tracing.jaxpr_of(traced)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *inputs], strict=True))

    def read(variables: list) -> list:
        return [var.val if isinstance(var, Literal) else values[var] for var in variables]

    for equation in jaxpr.eqns:
        primitive, params, operands = equation.primitive, equation.params, read(equation.invars)
        with equation.ctx.manager:
            if primitive.name == "jit" and _needs_hints(tracing.jaxpr_of(params["jaxpr"])):
                results = hinted(params["jaxpr"])(*operands)
            elif primitive.name in _TRIGONOMETRY:
                results = [_barrier(primitive.bind(*operands, **params))]
            elif _is_small_hash(equation):
                results = _hash(primitive, tuple(params.items()), *operands)
            else:
                results = _bind(primitive, params, *operands)
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _bind(primitive: Primitive, params: dict, *operands: Any) -> list:
    results = primitive.bind(*operands, **primitive.get_bind_params(params))
    return results if primitive.multiple_results else [results]


def _needs_hints(jaxpr: Jaxpr) -> bool:
    return any(
        equation.primitive.name in _TRIGONOMETRY or _is_small_hash(equation)
        for equation, _ in tracing.equations(jaxpr)
    )


def _is_small_hash(equation: JaxprEqn) -> bool:
    return (
        equation.primitive.name in _HASHES
        and sum(map(tracing.size, equation.outvars)) in (1, 2)
        and not tracing.is_other_key(equation.invars[0])
    )


@jax.jit
def _barrier(x: jax.Array) -> jax.Array:
    return jax.lax.platform_dependent(x, cpu=jax.lax.optimization_barrier, default=lambda x: x)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _hash(primitive: Primitive, params: tuple, *operands: Any) -> list:
    return one_kernel(functools.partial(_bind, primitive, dict(params)), *operands)
