"""A batch of environments, on one device or sharded over a mesh."""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from jaxwrap._compiler.lanes import replace_where
from jaxwrap.core import options
from jaxwrap.core.env import Action, Env, Params, State, TimeStep, blank_step
from jaxwrap.core.per_env import split_params
from jaxwrap.core.recipe import Immutable
from jaxwrap.core.stage import StageContext
from jaxwrap.core.wrapper import Batching
from jaxwrap.pipeline.registry import builtin_with
from jaxwrap.stages.autoreset import AutoReset, child
from jaxwrap.stages.base import SimulationStage, WrapperStage


def _without_mesh(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name != "mesh"}


@builtin_with(incidental=("mesh",), saved_as=_without_mesh)
def vectorize(num_envs: int, autoreset: bool = True, mesh: Mesh | None = None) -> WrapperStage:
    """Run `num_envs` environments as one batch, each resetting itself when it finishes.

    It draws what `vmap` over `split(key, num_envs)` draws, on any number of devices.

    Args:
        num_envs: The size of the batch.
        autoreset: With `False`, it is `vmap` alone.
        mesh: Shards the batch over all of its axes. The batch must divide evenly.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(1024))
    >>> env.reset(key)[1].observation.shape, env.spec.observation.shape
    ((1024, 4), (4,))
    """
    options.whole("num_envs", num_envs, most=2**28)
    if mesh is not None:
        if not isinstance(mesh, Mesh):
            raise TypeError('mesh must be a Mesh, such as jax.make_mesh((devices,), ("envs",))')
        if num_envs % mesh.size:
            raise ValueError(
                f"{num_envs} envs do not divide over {mesh.size} devices; "
                f"use a multiple of {mesh.size}, such as {num_envs + -num_envs % mesh.size}"
            )
        # With automatic axes, the caller's own code needs no sharding annotations.
        mesh = Mesh(mesh.devices, mesh.axis_names)

    def wrap(env: Env, context: StageContext) -> Env:
        if env.host_simulator:
            if env.num_envs != num_envs:
                raise ValueError(
                    f"this simulator is a batch of {env.num_envs}; make it with num_envs={num_envs}"
                )
            if not autoreset or (mesh is not None and mesh.size > 1):
                raise ValueError("a simulator resets itself, on one host; give only num_envs")
            return env
        if env.num_envs is not None:
            raise ValueError("this env is a batch already; for more axes, such as seeds, use vmap")
        return Vectorized(
            AutoReset(env) if autoreset and not env.autoresets else env, num_envs, mesh
        )

    return SimulationStage(wrap)


class Vectorized(Immutable, Batching):
    num_envs: int

    def __init__(self, env: Env, num_envs: int, mesh: Mesh | None):
        super().__init__(env)
        self.num_envs, self.mesh = num_envs, mesh
        self.batch_axes = () if mesh is None else mesh.axis_names

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        return self._each(lambda make_key, params: self.env.reset(make_key(), params), key, params)

    def restart(
        self, key: chex.PRNGKey, ended: State, params: Params = None
    ) -> tuple[State, TimeStep]:
        def restart(make_key: Callable, params: Params, ended: State) -> tuple:
            return self.env.restart(make_key(), ended, params)

        return self._each(restart, key, params, ended)

    def reset_masked(
        self, key: chex.PRNGKey, state: State, mask: jax.Array, params: Params = None
    ) -> tuple[State, TimeStep]:
        def reset(make_key: Callable, params: Params, state: State, flag: jax.Array) -> tuple:
            blank = blank_step(self.spec)
            old = state, blank.replace(final=blank.observation if self.autoresets else None)
            return replace_where(flag, lambda: self.env.reset(make_key(), params), old)

        return self._each(reset, key, params, state, mask)

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        def step(make_key: Callable, params: Params, state: State, action: Action) -> tuple:
            if isinstance(self.env, AutoReset):
                return self.env.step_lazily(make_key, state, action, params)
            return self.env.step(make_key(), state, action, params)

        return self._each(step, key, params, state, action)

    def _each(self, fn: Callable, key: chex.PRNGKey, params: Params, *batched: Any) -> Any:
        shared_params, own_params, join = split_params(params)

        def one_env(shared: tuple, own: tuple) -> Any:
            (key, shared_params), (lane, own_params, *rest) = shared, own
            make_key = functools.partial(child, key, lane, self.num_envs)
            return fn(make_key, join(shared_params, own_params), *rest)

        run = jax.vmap(one_env, in_axes=(None, 0))
        if self.mesh is not None:
            split = PartitionSpec(self.batch_axes)
            # Envs are not written to mark which of their values vary between devices.
            run = jax.shard_map(
                _remaking_empties(run),
                mesh=self.mesh,
                in_specs=(PartitionSpec(), split),
                out_specs=split,
                check_vma=False,
            )
        return run(
            (key, shared_params),
            (jnp.arange(self.num_envs, dtype=jnp.uint32), own_params, *batched),
        )


def _remaking_empties(fn: Callable) -> Callable:
    """XLA crashes where a shard reads an input with no elements, as a physics model has."""

    def remade(x: Any) -> Any:
        return jnp.zeros_like(x) if 0 in jnp.shape(x) else x

    return lambda *args: fn(*jax.tree.map(remade, args))
