"""Hints to XLA's CPU compiler. None changes a result, beyond rounding."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, Literal, Primitive

from jaxwrap._compiler.tracing import equations, size
from jaxwrap.spaces.sampling import is_key

_TRIGONOMETRY = {"sin", "cos", "tan"}
_HASHES = {"random_bits", "random_fold_in", "random_split"}

# What XLA can compile without calling into its runtime, as it may for sums, products and scatters.
_PLAIN = _TRIGONOMETRY | set(
    """abs add and atan2 bitcast_convert_type broadcast_in_dim ceil clamp concatenate cond
    convert_element_type copy custom_jvp_call div dynamic_slice eq erf erf_inv exp expm1 floor
    gather ge gt integer_pow iota jit le log log1p logistic lt max min mul ne neg nextafter not
    optimization_barrier or pad platform_index pow random_bits random_fold_in random_seed
    random_split random_unwrap random_wrap rem reshape rev round rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign slice split sqrt square squeeze stack
    stop_gradient sub tanh transpose unstack xla_metadata_value xor""".split()  # noqa: SIM905
)


def fits_one_kernel(jaxpr: Jaxpr) -> bool:
    is_plain = all(equation.primitive.name in _PLAIN for equation, _ in equations(jaxpr))
    return is_plain and all(map(size, [*jaxpr.constvars, *jaxpr.outvars])) and _alone()


def one_kernel(fn: Callable[..., list], *args: Any) -> list:
    """`fn(*args)` compiled as a whole, as XLA does by itself only for the very smallest loops.

    XLA aborts the process if it optimises an argument's last use away; see `zero_using`.
    """
    hint = {"xla_cpu_small_call": "true", "inlineable": "false"}
    return [x if is_key(x) else set_xla_metadata(x, **hint) for x in jax.jit(fn)(*args)]


def zero_using(arrays: Any, count: jax.Array) -> jax.Array:
    """Zero, from the first element of each array. XLA cannot know that `count` is not negative."""
    plain = (jax.random.key_data(x) if is_key(x) else x for x in jax.tree.leaves(arrays))
    count, firsts = jax.lax.optimization_barrier((count, [x.ravel()[0] for x in plain]))
    return jnp.where(count < 0, sum((x != 0).astype(jnp.int32) for x in firsts), jnp.int32(0))


def with_hints(fn: Callable[..., Any], *args: Any) -> Any:
    """`fn(*args)`, with each sine computed once and each small hash as one kernel.

    XLA takes a sine for cheap and repeats it in every expression that uses it, but on a CPU it
    is a library call. And it splits a hash into some ninety operations, dispatched one by one,
    which pays only when the hash has several outputs for each env.
    """
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
    outputs = evaluate(traced, jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _alone() -> bool:
    # With several devices outside `shard_map`, XLA may add communication, which no kernel can hold.
    return jax.device_count() == 1 or jax.sharding.get_abstract_mesh().are_all_axes_manual


def evaluate(traced: Any, inputs: list) -> list:
    jaxpr = traced.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *inputs]))

    def read(variables: list) -> list:
        return [var.val if isinstance(var, Literal) else values[var] for var in variables]

    for equation in jaxpr.eqns:
        primitive, params, operands = equation.primitive, equation.params, read(equation.invars)
        with equation.ctx.manager:
            if primitive.name == "jit" and _needs_hints(params["jaxpr"].jaxpr):
                results = _hinted_call(params["jaxpr"], operands)
            elif primitive.name in _TRIGONOMETRY:
                results = _barrier(primitive.bind(*operands, **params))
            elif primitive.name in _HASHES and size(equation.outvars[0]) in (1, 2) and _alone():
                results = _hash(primitive, tuple(params.items()), *operands)
            else:
                results = primitive.bind(*operands, **primitive.get_bind_params(params))
        values.update(zip(equation.outvars, results if primitive.multiple_results else [results]))
    return read(jaxpr.outvars)


def _needs_hints(jaxpr: Jaxpr) -> bool:
    return any(eqn.primitive.name in _TRIGONOMETRY | _HASHES for eqn, _ in equations(jaxpr))


# Jitted, so that what an env calls many times is still traced once.
_hinted_call = jax.jit(evaluate, static_argnums=0)


@jax.jit
def _barrier(x: jax.Array) -> jax.Array:
    return jax.lax.platform_dependent(x, cpu=jax.lax.optimization_barrier, default=lambda x: x)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _hash(primitive: Primitive, params: tuple, key: jax.Array, *rest: Any) -> jax.Array:
    def bits(*operands: Any) -> list:
        result = primitive.bind(*operands, **dict(params))
        return [jax.random.key_data(result) if is_key(result) else result]

    impl = jax.random.key_impl(key)
    on_cpu = functools.partial(one_kernel, bits) if impl == "threefry2x32" else bits
    (result,) = jax.lax.platform_dependent(key, *rest, cpu=on_cpu, default=bits)
    return (
        result if primitive.name == "random_bits" else jax.random.wrap_key_data(result, impl=impl)
    )
