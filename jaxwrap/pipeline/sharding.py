"""Running a sharded batch inside `jax.set_mesh`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import PartitionSpec

from jaxwrap.core.env import Env


def on_automatic_axes(env: Env, fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, for a caller whose mesh axes may be explicit. Stages are not written for those."""

    @functools.wraps(fn)
    def run(*args: Any) -> Any:
        if not set(env.batch_axes) & set(jax.sharding.get_abstract_mesh().explicit_axes):
            return fn(*args)

        def layout(x: jax.ShapeDtypeStruct) -> PartitionSpec:
            is_batch = x.shape[:1] == env.batch_shape
            return PartitionSpec(env.batch_axes) if is_batch else PartitionSpec()

        once = jax.jit(fn)
        shapes = jax.eval_shape(jax.sharding.auto_axes(once, out_sharding=PartitionSpec()), *args)
        return jax.sharding.auto_axes(once, out_sharding=jax.tree.map(layout, shapes))(*args)

    return run
