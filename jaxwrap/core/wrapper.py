"""An environment around another."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.tracing import abstract, abstract_key, enclosing_traces
from jaxwrap.core.env import Action, Env, Params, State, TimeStep, where_masked

INHERITED = (
    *("spec", "default_params", "num_envs", "batch_axes", "autoresets", "action_meanings"),
    *("host_simulator", "model_type", "check_model_changes"),
)
"""What an env that wraps another takes over from it."""


class Wrapper(Env):
    """An environment around another, to which it passes whatever it does not override.

    Use it where a `Transform` cannot do the job, such as stepping the inner env twice.

    Args:
        env: The env inside, kept as `self.env`.

    >>> class Twice(jw.Wrapper):
    ...     def step(self, key, state, action, params=None):
    ...         for key in jax.random.split(key):
    ...             state, step = self.env.step(key, state, action, params)
    ...         return state, step
    >>> env = jw.pipe(jw.make("Pendulum-v1"), Twice)
    >>> int(env.unwrap(env.step(key, env.reset(key)[0], [0.0])[0]).time)
    2
    """

    def __init__(self, env: Env):
        self.env = env
        for name in INHERITED:
            if getattr(type(self), name, None) is getattr(Env, name, None):  # not overridden
                setattr(self, name, getattr(env, name))

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        return self.env.reset(key, params)

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        return self.env.step(key, state, action, params)

    def restart(
        self, key: chex.PRNGKey, ended: State, params: Params = None
    ) -> tuple[State, TimeStep]:
        """This wrapper's `reset`, with the first `self.env.reset` in it turned into a restart.

        Args:
            key: A PRNG key.
            ended: The state in which the last episode ended.
            params: The innermost env's, for this call; `None` for its defaults.
        """
        if not self.env.overrides_restart:
            return self.reset(key, params)
        return reset_as_restart(self.around, self.env, key, ended, params)

    def reset_masked(
        self, key: chex.PRNGKey, state: State, mask: jax.Array, params: Params = None
    ) -> tuple[State, TimeStep]:
        if self.env.num_envs is None:
            return super().reset_masked(key, state, mask, params)
        return masked_reset(self.around, self.env, key, state, mask, params)

    @property
    def overrides_restart(self) -> bool:
        return type(self).restart is not Wrapper.restart or self.env.overrides_restart

    def unwrap(self, state: State) -> State:
        return self.env.unwrap(state)

    def render(self, state: State, **options: Any) -> chex.Array:
        return self.env.render(state, **options)

    @property
    def can_render(self) -> bool:
        return type(self).render is not Wrapper.render or self.env.can_render

    def around(self, env: Env) -> Self:
        """A copy of this wrapper with another env inside.

        Args:
            env: The new inner env.
        """
        return shallow_copy(self, env=env)


def shallow_copy(original: Any, **changes: Any) -> Any:
    """As `copy.copy`, which recurses for ever if `__getattr__` asks `self.env`."""
    clone = object.__new__(type(original))
    state: Any = object.__getstate__(original)
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    for name, value in ((attributes or {}) | slots | changes).items():
        object.__setattr__(clone, name, value)
    return clone


class Layer(NamedTuple):
    """The state of a `Stateful` wrapper."""

    inner: State
    memory: Any


class Stateful(Wrapper):
    """A wrapper that keeps a memory beside the inner state."""

    def unwrap(self, state: Layer) -> State:
        return self.env.unwrap(state.inner)


class Batching(Wrapper):
    """A wrapper that batches or auto-resets, and so lets a transform run inside it instead."""

    def with_inside(self, wrap: Callable[[Env], Env]) -> Env:
        inner = inside_batching(self.env, wrap)
        moved = self.around(inner)
        moved.spec = inner.spec
        return moved


def inside_batching(env: Env, wrap: Callable[[Env], Env]) -> Env:
    """Wrap inside any auto-reset, where there is one observation in a step and not two."""
    return env.with_inside(wrap) if isinstance(env, Batching) else wrap(env)


def reset_as_restart(
    around: Callable[[Env], Env], inner: Env, key: chex.PRNGKey, ended: State, params: Params
) -> tuple[State, TimeStep]:
    """The reset of `around(inner)`, in which the first reset of `inner` is a restart."""
    return _reset_from(inner.restart, around, inner, key, ended, params)


def masked_reset(
    around: Callable[[Env], Env],
    inner: Env,
    key: chex.PRNGKey,
    state: State,
    mask: jax.Array,
    params: Params,
) -> tuple[State, TimeStep]:
    """The reset of `around(inner)` for the masked envs of the batch `inner`."""

    def begin(key: chex.PRNGKey, state: State, params: Params) -> tuple[State, TimeStep]:
        return inner.reset_masked(key, state, mask, params)

    fresh, step = _reset_from(begin, around, inner, key, state, params)
    return where_masked(mask, fresh, state), step


def _reset_from(
    begin: Callable[[chex.PRNGKey, State, Params], tuple[State, TimeStep]],
    around: Callable[[Env], Env],
    inner: Env,
    key: chex.PRNGKey,
    state: State,
    params: Params,
) -> tuple[State, TimeStep]:
    """The reset of `around(inner)`, with `begin` on the inner state for its first inner reset."""
    stand_in: Any = _StandIn(inner)
    begun: list = []
    depth = len(enclosing_traces())

    def first_reset(key: chex.PRNGKey, inner_params: Params = None) -> tuple[State, TimeStep]:
        # Each branch of a `lax.cond` has a first reset of its own.
        now = enclosing_traces()
        if begun and (len(now) == depth or any(trace in now for trace in begun)):
            return inner.reset(key, inner_params)
        begun.append(now[0])
        fresh, _ = jax.eval_shape(lambda: inner.reset(key, inner_params))
        return begin(key, inner_state(around, inner, state, fresh, params), inner_params)

    stand_in.on_reset = first_reset
    return around(stand_in).reset(key, params)


def inner_state(
    around: Callable[[Env], Env], inner: Env, state: State, like: State, params: Params
) -> State:
    """The part of a wrapper's state that is the inner env's."""
    layout = _layout(like)
    if isinstance(state, Layer) and _layout(state.inner) == layout:
        return state.inner
    parts = jax.tree.leaves(state, is_leaf=lambda node: _layout(node) == layout)
    parts = [part for part in parts if _layout(part) == layout]
    if len(parts) > 1:  # then it is the one that the wrapper steps
        stepped = []
        stand_in: Any = _StandIn(inner)

        def step(key: chex.PRNGKey, state: State, *rest: Any) -> tuple[State, TimeStep]:
            stepped.append(list(map(id, jax.tree.leaves(state))))
            return inner.step(key, state, *rest)

        stand_in.on_step = step
        outer = around(stand_in)
        inputs = abstract_key(), abstract(outer.spec.action, outer.batch_shape)
        jax.eval_shape(lambda key, action: outer.step(key, state, action, params), *inputs)
        parts = [part for part in parts if list(map(id, jax.tree.leaves(part))) in stepped[:1]]
    if not parts:
        raise ValueError(
            "cannot tell which part of this wrapper's state is the inner env's; define "
            "unwrap(self, state), and restart(self, key, ended, params=None) if the env has one"
        )
    return parts[0]


def _layout(tree: Any) -> tuple:
    leaves, containers = jax.tree.flatten(tree)
    return containers, list(map(jnp.shape, leaves))


class _StandIn:
    """Passes for an env, while its resets or steps go elsewhere."""

    def __init__(self, env: Env):
        self.stands_for = env
        self.on_reset: Callable = env.reset
        self.on_step: Callable = env.step

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        return self.on_reset(key, params)

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        return self.on_step(key, state, action, params)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stands_for, name)
