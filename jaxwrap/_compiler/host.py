"""Calling NumPy code from a compiled program, in a few microseconds.

JAX's own callbacks make a JAX array of every argument first, and take some fifty times as long.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_CALL = Primitive("host_callback")
_CALL.multiple_results = True


class Refusals(NamedTuple):
    """The errors for what cannot be done to a function that is not pure."""

    vmap: str
    gradient: str


def call_host(
    fn: Callable[..., Sequence], results: Sequence, *args: Any, impure: Refusals | None = None
) -> list[jax.Array]:
    """`fn(*args)`, which returns NumPy arrays with the shapes and dtypes of `results`.

    Its arguments last only for the call, and two calls are ordered only by what they take from
    each other. Under `vmap`, a pure `fn` gets the same leading axes on every argument.
    """
    types = tuple(jax.core.ShapedArray(x.shape, x.dtype) for x in results)
    return _CALL.bind(*args, fn=fn, types=types, impure=impure)


def _run(*args: Any, fn: Callable, **params: Any) -> list[jax.Array]:
    return [jax.device_put(np.array(x)) for x in fn(*map(np.asarray, args))]


def _lower(context: Any, *args: Any, fn: Callable, types: tuple, impure: Refusals | None) -> Any:
    if getattr(context.module_context.axis_context, "num_devices", None) != 1:
        # JAX's own callback knows on which of several devices to run.
        def sharded(*args: jax.Array) -> Sequence:
            return jax.pure_callback(lambda *args: fn(*jax.device_get(args)), types, *args)

        return mlir.lower_fun(sharded)(context, *args)
    if any(x.dtype.itemsize == 8 for x in types):
        return mlir.lower_fun(functools.partial(_in_halves, fn, types, impure))(context, *args)
    kinds = {"has_side_effect": impure is not None, "returns_token": False}
    return mlir.emit_python_callback(context, fn, None, args, context.avals_in, types, **kinds)[0]


def _in_halves(fn: Callable, types: tuple, impure: Refusals | None, *args: jax.Array) -> list:
    """64 bits cross as twice 32, since `with jax.enable_x64()` does not reach XLA's threads."""

    def split(x: Any) -> np.ndarray:
        return np.ascontiguousarray(x)[..., None].view(np.uint32) if x.dtype.itemsize == 8 else x

    halves = [split(np.empty(x.shape, x.dtype)) for x in types]
    results = call_host(lambda *args: list(map(split, fn(*args))), halves, *args, impure=impure)
    return [
        jax.lax.bitcast_convert_type(x, whole.dtype) if x.dtype != whole.dtype else x
        for x, whole in zip(results, types)
    ]


def _batch(args: list, axes: list, *, fn: Callable, types: tuple, impure: Refusals | None) -> tuple:
    if impure:
        raise ValueError(impure.vmap)
    size = next(x.shape[axis] for x, axis in zip(args, axes) if axis is not None)
    args = [batching.bdim_at_front(x, axis, size) for x, axis in zip(args, axes)]
    results = [jax.ShapeDtypeStruct((size, *x.shape), x.dtype) for x in types]
    return call_host(fn, results, *args), [0] * len(types)


def _differentiate(*args: Any, impure: Refusals | None, **params: Any) -> Any:
    raise ValueError(impure.gradient if impure else "code on the host has no gradient")


_CALL.def_impl(_run)
_CALL.def_abstract_eval(lambda *args, types, **params: types)
mlir.register_lowering(_CALL, _lower, cacheable=False)
batching.primitive_batchers[_CALL], ad.primitive_jvps[_CALL] = _batch, _differentiate
