"""The guarantee that a reset and a step return the same structure, shapes and dtypes."""

from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.tracing import abstract, abstract_key
from jaxwrap.core.env import State, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.spaces import Box, infer, placeholder
from jaxwrap.spaces.leaves import FLAG
from jaxwrap.spaces.sampling import is_key
from jaxwrap.spaces.values import coerce
from jaxwrap.tree import named_leaves


class SettledTypes:
    """The types that an env or a transform settles on, found by tracing it once built.

    `start(key)` and `advance(key, state, action)` both return `(state, step)`. `kept` is
    what to call the state in an error.
    """

    def __init__(
        self, spec: Spec, start: Callable, advance: Callable, kept: str, batch_shape: tuple = ()
    ):
        key, action = abstract_key(), abstract(spec.action, batch_shape)
        state, first = jax.eval_shape(lambda key: _pair(start(key), kept), key)
        # Dtypes only widen, so this ends: usually at once, or after a Python scalar firms up.
        while True:
            following, step = jax.eval_shape(
                lambda *args: _pair(advance(*args), kept), key, state, action
            )
            if problem := difference(state, following):
                raise ValueError(
                    f"the {kept} must keep the structure and shapes that it has when an episode "
                    f"starts, but after a step {problem}"
                )
            state, before = jax.tree.map(_wider, state, following), state
            if _types(state) == _types(before):
                break

        def one_env(tree: Any) -> Any:
            drop = len(batch_shape)
            return infer(jax.tree.map(lambda x: x.update(shape=x.shape[drop:]), tree))

        reward = one_env(step.reward)
        if spec.reward == _FLOAT and difference(_FLOAT, reward):  # per agent, and not declared
            spec = spec.replace(reward=jax.tree.map(lambda x: Box(shape=x.shape), reward))
        declared = dict(named_leaves(spec.info))

        def with_declared_bounds(name: str, leaf: Box) -> Any:
            known = declared.get(name, leaf)
            return known if (known.shape, known.dtype) == (leaf.shape, leaf.dtype) else leaf

        info = one_env(_fill(step.info, first.info, lambda x: x))
        leaves = [with_declared_bounds(*item) for item in named_leaves(info)]
        self.spec = spec.replace(info=jax.tree.unflatten(jax.tree.structure(info), leaves))
        self.state, self.batch_shape = state, batch_shape
        self.traced_step = step
        jax.eval_shape(lambda a, b: (self._step(self._blank(a)), self._step(b)), first, step)

    def start(self, state: State, step: TimeStep) -> tuple[State, TimeStep]:
        """The result of a reset, in the settled types, with no reward and no end."""
        return self.fit(state, self._blank(step))

    def fit(self, state: State, step: TimeStep) -> tuple[State, TimeStep]:
        """The result of a step, in the settled types."""
        return self.fit_state(state), self._step(step)

    def fit_state(self, state: State) -> State:
        leaves, structure = jax.tree.flatten(state)
        types = jax.tree.leaves(self.state)
        leaves = [
            x if is_key(x) else strong(x, t.dtype) for x, t in zip(leaves, types, strict=True)
        ]
        return jax.tree.unflatten(structure, leaves)

    def _blank(self, step: TimeStep) -> TimeStep:
        def spread(x: Any) -> jax.Array:
            return jax.lax.broadcast(x, self.batch_shape)

        reward = jax.tree.map(spread, placeholder(self.spec.reward))
        return step.replace(reward=reward, terminated=spread(False), truncated=spread(False))

    def _step(self, step: TimeStep) -> TimeStep:
        def fit(name: str, space: Any, value: Any) -> Any:
            try:
                return coerce(space, value, self.batch_shape, name)
            except ValueError as error:
                raise ValueError(
                    f"the step does not match the spec, which an env declares as spec and a "
                    f"transform in spec_fn. {error}"
                ) from None

        def zeros(leaf: Box) -> jax.Array:
            return jnp.zeros(self.batch_shape + leaf.shape, leaf.dtype)

        if isinstance(step.truncated, Mapping):
            raise ValueError("a dict stands where truncated belongs; pass it as info=")
        spec = self.spec
        return TimeStep(
            fit("observation", spec.observation, step.observation),
            fit("reward", spec.reward, step.reward),
            fit("terminated", FLAG, jnp.asarray(step.terminated).astype(bool)),
            fit("truncated", FLAG, jnp.asarray(step.truncated).astype(bool)),
            fit("info", spec.info, _fill(step.info, spec.info, zeros)),
            None if step.final is None else fit("final", spec.observation, step.final),
        )


_FLOAT = Box()


def strong(x: Any, dtype: Any) -> jax.Array:
    """`x` in a dtype, and not weakly typed."""
    return jax.lax.convert_element_type(x, dtype)


def difference(expected: chex.ArrayTree, found: chex.ArrayTree) -> str | None:
    """The first way in which two trees differ in structure or shape, in words."""
    ours, theirs = dict(named_leaves(expected)), dict(named_leaves(found))
    for path in ours | theirs:
        name = repr(path) if path else "it"
        if path not in ours or path not in theirs:
            return f"{name} is {'missing' if path in ours else 'extra'}"
        if ours[path].shape != theirs[path].shape:
            return f"{name} has shape {theirs[path].shape}, not {ours[path].shape}"
    wanted: Any = jax.tree.structure(expected)
    got = jax.tree.structure(found)
    return None if wanted == got else f"it is a {got}, not a {wanted}"


def _pair(result: Any, kept: str) -> tuple[State, TimeStep]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], TimeStep)):
        got = [type(x).__name__ for x in result] if isinstance(result, tuple) else type(result)
        raise ValueError(f"expected the pair ({kept}, jw.TimeStep(...)) to be returned, got {got}")
    return result


def _types(tree: Any) -> list:
    return [(x.dtype, x.weak_type) for x in jax.tree.leaves(tree)]


def _wider(a: Any, b: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(a.shape, a.dtype if is_key(a) else jnp.result_type(a, b))


def _fill(info: Any, full: Any, blank: Callable) -> Any:
    """`info` with `blank(leaf)` for each entry that only `full` has."""
    if not (isinstance(info, Mapping) and isinstance(full, Mapping)):
        return info
    missing = {key: jax.tree.map(blank, full[key]) for key in full if key not in info}
    return missing | {key: _fill(info[key], full.get(key), blank) for key in info}
