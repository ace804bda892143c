"""`one_kernel`: a function that XLA's CPU compiler emits whole, not operation by operation.

XLA does this by itself only for the very smallest loops. It finds such a kernel's buffers by
looking at the operands of its operations, and aborts the process if a parameter is no operand of
any. A parameter can lose its last use in two ways, and `_lower_for_cpu` closes both:

- XLA simplifies the use away. So the kernel also returns one element of each parameter. XLA does
  not prune the results of a call, and no rewrite that keeps them right can drop that read.
- XLA copies a constant argument into the kernel. So the arguments come out of a barrier, which
  XLA removes only after it has last folded constants.

It is a primitive so that both are added when lowering, where no JAX transformation can undo them.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Jaxpr, Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, stablehlo
from jax.interpreters import ad, batching, mlir

from jaxwrap._compiler import tracing

_HINT = {"xla_cpu_small_call": "true", "inlineable": "false"}
_ORDINARY_TYPE = re.compile(r"bool|u?int(8|16|32|64)|b?float(16|32|64)|key<fry>")

# What XLA can compile without calling into its runtime, as it may for sums, products and scatters.
_PLAIN = set(
    """abs add and atan2 bitcast_convert_type broadcast_in_dim ceil clamp concatenate cond
    convert_element_type copy cos custom_jvp_call div dynamic_slice eq erf erf_inv exp expm1 floor
    gather ge gt integer_pow iota jit le log log1p logistic lt max min mul ne neg nextafter not
    one_kernel optimization_barrier or pad platform_index pow random_bits random_fold_in
    random_seed random_split random_unwrap random_wrap rem reshape rev round rsqrt select_n
    shift_left shift_right_arithmetic shift_right_logical sign sin slice split sqrt square squeeze
    stack stop_gradient sub tan tanh transpose unstack xor""".split()  # noqa: SIM905
)


def can_hold(jaxpr: Jaxpr) -> bool:
    """Whether a jaxpr has only plain operations on ordinary types, and no empty input or result."""
    ends = [*jaxpr.invars, *jaxpr.outvars]
    equations = [equation for equation, _ in tracing.equations(jaxpr)]
    values = [*ends, *(x for equation in equations for x in (*equation.invars, *equation.outvars))]
    return (
        all(equation.primitive.name in _PLAIN for equation in equations)
        and all(_ORDINARY_TYPE.fullmatch(str(getattr(x.aval, "dtype", ""))) for x in values)
        and all(map(tracing.size, ends))
    )


def one_kernel(fn: Callable[..., list], *args: Any) -> list:
    """`fn(*args)`, as one kernel if it runs on a single CPU device. See `can_hold` for `fn`."""
    traced = jax.make_jaxpr(fn)(*args)
    inputs = *traced.consts, *jax.tree.leaves(args)
    return _kernel.bind(*inputs, jaxpr=tracing.without_constants(traced))


def _run(*args: jax.Array, jaxpr: Jaxpr) -> list:
    return tracing.run(jaxpr, args)


def _batch(args: Sequence, axes: Sequence, *, jaxpr: Jaxpr) -> tuple[list, list]:
    results = one_kernel(jax.vmap(functools.partial(_run, jaxpr=jaxpr), tuple(axes)), *args)
    return results, [0] * len(results)


def _jvp(primals: Sequence, tangents: Sequence, *, jaxpr: Jaxpr) -> tuple:
    dots = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(functools.partial(_run, jaxpr=jaxpr), tuple(primals), dots)


_lower_plainly = mlir.lower_fun(_run, multiple_results=True)


def _lower_for_cpu(ctx: Any, *args: ir.Value, jaxpr: Jaxpr) -> Sequence:
    # JAX passes large constants in as arguments too, and those need the same care.
    operands = [*args, *ctx.const_lowering.values()]
    # An exported program may be compiled by any version of XLA, for any number of devices.
    exported = ctx.module_context.lowering_parameters.for_export
    if exported or not _on_one_device(ctx) or any(0 in x.type.shape for x in operands):
        return _lower_plainly(ctx, *args, jaxpr=jaxpr)

    def body(*parameters: ir.Value) -> list:
        constants = dict(zip(ctx.const_lowering, parameters[len(args) :]))
        inner = ctx.replace(const_lowering=constants)
        results = _lower_plainly(inner, *parameters[: len(args)], jaxpr=jaxpr)
        ctx.set_tokens_out(inner.tokens_out)
        return [*results, *map(_first_element, parameters)]

    kernel = _function(ctx.module_context, body, [x.type for x in operands])
    hidden = [stablehlo.OptimizationBarrierOp([x]).results[0] for x in operands]
    call = func.CallOp(kernel, hidden)  # type: ignore[call-arg]
    attributes = {name: ir.StringAttr.get(value) for name, value in _HINT.items()}
    call.attributes["mhlo.frontend_attributes"] = ir.DictAttr.get(dict(attributes))
    return list(call.results)[: len(jaxpr.outvars)]


def _function(module: Any, body: Callable[..., list], types: list) -> Any:
    """A new function in the module, whose parameters are just those of `types`."""
    function = func.FuncOp("kernel", (types, []), ip=module.ip)
    function.attributes["sym_visibility"] = ir.StringAttr.get("private")
    module.symbol_table.insert(function)  # which makes its name unique
    with ir.InsertionPoint(function.add_entry_block()):
        results = body(*function.arguments)
        func.ReturnOp(results)
    signature = ir.FunctionType.get(types, [x.type for x in results])
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    return function


def _first_element(x: Any) -> ir.Value:
    rank = x.type.rank
    return stablehlo.slice(x, [0] * rank, [1] * rank, [1] * rank)


def _on_one_device(ctx: Any) -> bool:
    # With several devices outside `shard_map`, XLA may add communication, which no kernel can hold.
    context = ctx.module_context.axis_context
    if hasattr(context, "manual_axes"):
        return set(context.manual_axes) == set(context.mesh.axis_names)
    return getattr(context, "num_devices", None) == 1


_kernel = Primitive("one_kernel")
_kernel.multiple_results = True
# JAX need not expand the composite operations inside, since `lower_fun` does.
_kernel.is_high = lambda *args, jaxpr: False  # type: ignore[method-assign]
_kernel.def_impl(_run)
_kernel.def_abstract_eval(lambda *args, jaxpr: [x.aval for x in jaxpr.outvars])
batching.primitive_batchers[_kernel] = _batch
ad.primitive_jvps[_kernel] = _jvp
mlir.register_lowering(_kernel, _lower_plainly)
mlir.register_lowering(_kernel, _lower_for_cpu, platform="cpu")
