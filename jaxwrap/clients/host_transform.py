"""A transform on the NumPy values of a Gymnasium env.

JAX narrows 64-bit values. So a leaf that the transform only hands on goes around it, as it came,
and one that it computes with has to fit.
"""

import contextlib
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from jaxwrap._compiler.dependence import Traced
from jaxwrap._compiler.tracing import abstract, abstract_key
from jaxwrap.core.env import Action, Observation, TimeStep, step_space
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory, TypedTransform
from jaxwrap.pipeline.inputs import screened_action
from jaxwrap.spaces import Box, Discrete, Leaf, Space, dtype_bounds, placeholder
from jaxwrap.spaces.bounds import is_float
from jaxwrap.spaces.sampling import typed_key
from jaxwrap.spaces.values import coerce, label, pair_up
from jaxwrap.suites.common import require
from jaxwrap.suites.gymnasium_spaces import (
    as_tree,
    from_gymnasium_space,
    to_gymnasium_space,
    to_numpy,
    translate,
)

if TYPE_CHECKING:
    import gymnasium


class HostTransform:
    """`start`, `act` and `observe` of a transform, jitted. The compiled code goes when it goes."""

    def __init__(self, transform: Transform, env: "gymnasium.Env", info: Space):
        for part in (part for part in transform.parts if not isinstance(part, Transform)):
            raise ValueError(
                f"{part} gives several actions for one step; call the transform's obs_fn and "
                "act_fn in a loop of your own, which plays them"
            )
        self._env_action = env.action_space
        self._env_actions = jax.tree.leaves(as_tree(env.action_space))
        observation, action = map(_narrowed_space, (env.observation_space, env.action_space))
        inner = Spec(observation, action, info=info)
        typed = TypedTransform(transform, inner, pin=not transform.is_certain)
        self.inner, self.outer, memory = inner, typed.outer, typed.types.state

        steps = step_space(inner), step_space(self.outer)
        self._start = _Call(lambda key, _, step: typed.start(key, step), None, *steps)
        self._observe = _Call(typed.observe, memory, *steps)
        self._act = _Call(typed.act, memory, self.outer.action, inner.action)

        # A field has one dtype, so it goes around both calls or neither.
        fields = range(len(jax.tree.leaves(self.outer.observation)))
        self._kept = {
            at: source
            for at, source in self._observe.bypass.items()
            if at in fields and self._start.bypass.get(at) == source
        }
        for at in _cast_fields(transform, inner, env.observation_space, self._kept):
            del self._kept[at]
        for call in self._start, self._observe:
            call.go_through(set(fields) - set(self._kept))

    def agent_spaces(self, env: "gymnasium.Env") -> tuple["gymnasium.Space", "gymnasium.Space"]:
        """The observation and action spaces, with the env's own leaves for what is left alone."""
        actions = {agents: envs for envs, agents in self._act.bypass.items()}
        return (
            _with_own_leaves(self.outer.observation, env.observation_space, self._kept),
            _with_own_leaves(self.outer.action, env.action_space, actions),
        )

    def start(
        self, key: np.ndarray, observation: Observation, info: dict
    ) -> tuple[Memory, TimeStep]:
        info = placeholder(self.inner.info) | info  # many envs report nothing at a reset
        return self._see(self._start, key, None, TimeStep(observation, info=info))

    def observe(self, key: np.ndarray, memory: Memory, step: TimeStep) -> tuple[Memory, TimeStep]:
        return self._see(self._observe, key, memory, step)

    def act(self, key: np.ndarray, memory: Memory, action: Action) -> tuple[Memory, Action]:
        """The memory, and the action in the env's containers and dtypes."""
        spec, call = self.outer, self._act
        given = list(pair_up(spec.action, action, "action"))
        parts = []
        for (path, leaf, value), is_read in zip(given, call.is_read):
            is_screened = isinstance(leaf, Discrete) or (is_read and spec.clips_actions)
            parts.append(value if is_screened else _fitted(path, leaf.dtype, value, is_read))
        action = screened_action(spec, jax.tree.unflatten(jax.tree.structure(spec.action), parts))
        memory, action = call(key, memory, coerce(spec.action, action, path="action"), given)
        parts = [
            _fitted(given[call.bypass[at]][0], space.dtype, value, True)
            if at in call.bypass
            else _inside(space, value)
            for at, (space, value) in enumerate(zip(self._env_actions, call.leaves_of(action)))
        ]
        action = jax.tree.unflatten(jax.tree.structure(self.inner.action), parts)
        return memory, to_numpy(self._env_action, action)

    def _see(
        self, call: "_Call", key: np.ndarray, memory: Memory, step: TimeStep
    ) -> tuple[Memory, TimeStep]:
        step = step.replace(
            reward=np.float64(step.reward),
            terminated=np.bool_(step.terminated),
            truncated=np.bool_(step.truncated),
            info={name: step.info[name] for name in self.inner.info if name in step.info},
        )
        given = list(pair_up(call.takes, step))
        parts = [
            _fitted(path, leaf.dtype, value, is_read)
            for (path, leaf, value), is_read in zip(given, call.is_read)
        ]
        step = coerce(call.takes, jax.tree.unflatten(jax.tree.structure(call.takes), parts))
        return call(key, memory, step, given)

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # it does not change once built


class _Call:
    """`fn(key, memory, value) -> (memory, value)`, from the space `takes` to the space `gives`.

    `bypass` maps each leaf of the result that is left alone to the leaf of `value` that it is.
    `is_read` says for each leaf of `value` whether anything else depends on it.
    """

    def __init__(self, fn: Callable, memory: Memory, takes: Space, gives: Space):
        self.takes = takes
        self._gives: Any = jax.tree.structure(gives)
        self._jitted = jax.jit(lambda key, *args: fn(typed_key(key), *args))
        # The value goes first both ways, so that its leaves are numbered from zero.
        self._trace = Traced(
            lambda inputs: fn(*inputs[1:], inputs[0])[::-1],
            (abstract(takes), abstract_key(), memory),
        )
        inputs, outputs = jax.tree.leaves(takes), jax.tree.leaves(gives)
        self.bypass = {
            at: source
            for at, (source, leaf) in enumerate(zip(self._trace.sources, outputs))
            if source is not None and source < len(inputs) and inputs[source] == leaf
        }
        self.go_through(set())

    def go_through(self, positions: set[int]) -> None:
        """Take these leaves of the result from the compiled function after all."""
        self.bypass = {at: source for at, source in self.bypass.items() if at not in positions}
        computed = [at not in self.bypass for at in range(len(self._trace.sources))]
        self.is_read = self._trace.inputs_behind(computed)

    def leaves_of(self, result: Any) -> list:
        return self._gives.flatten_up_to(result)

    def __call__(self, key: np.ndarray, memory: Memory, value: Any, given: list) -> tuple:
        """`given` is `value` as it came, from `pair_up`."""
        memory, result = self._jitted(key, memory, value)
        leaves = self.leaves_of(result)
        for at, source in self.bypass.items():
            leaves[at] = np.asarray(given[source][-1])
        return memory, jax.tree.unflatten(self._gives, leaves)


def _narrowed_space(space: "gymnasium.Space") -> Space:
    """A space with its bounds cut to what JAX's dtypes hold."""
    spaces = require("gymnasium.spaces", "gymnasium")

    def narrowed(leaf: Any) -> Leaf:
        if not isinstance(leaf, spaces.Box) or leaf.dtype.itemsize < 8:
            return from_gymnasium_space(leaf)
        least, most = dtype_bounds(jax.dtypes.canonicalize_dtype(leaf.dtype))
        low, high = (np.clip(bound, least, most) for bound in (leaf.low, leaf.high))
        return Box(low, high, leaf.shape, leaf.dtype)

    return jax.tree.map(narrowed, as_tree(space))


def _cast_fields(
    transform: Transform, inner: Spec, env_space: "gymnasium.Space", kept: dict[int, int]
) -> list[int]:
    """The kept fields that the transform asks for in 32 bits. Such a cast leaves no trace."""
    own, (leaves, containers) = (
        jax.tree.leaves(as_tree(env_space)),
        jax.tree.flatten(inner.observation),
    )
    wide = {
        at: source
        for at, source in kept.items()
        if isinstance(leaves[source], Box) and leaves[source].dtype != own[source].dtype
    }
    if wide:
        # A user's function may not run in 64 bits, and then its trace has the last word.
        with jax.enable_x64(True), contextlib.suppress(TypeError, ValueError):
            for source in wide.values():
                leaves[source] = from_gymnasium_space(own[source])
            outer = transform.spec_fn(
                inner.replace(observation=jax.tree.unflatten(containers, leaves))
            )
            fields = jax.tree.leaves(outer.observation)
            return [at for at, source in wide.items() if fields[at].dtype != own[source].dtype]
    return []


def _with_own_leaves(
    space: Space, env_space: "gymnasium.Space", sources: dict[int, int]
) -> "gymnasium.Space":
    spaces = require("gymnasium.spaces", "gymnasium")
    own, positions = jax.tree.leaves(as_tree(env_space)), itertools.count()

    def convert(leaf: Leaf) -> "gymnasium.Space":
        at = next(positions)
        return own[sources[at]] if at in sources else to_gymnasium_space(leaf)

    return translate(space, convert, spaces.Dict, spaces.Tuple)


def _fitted(path: str, dtype: np.dtype, value: Any, is_needed: bool) -> Any:
    """A value that `dtype` can hold. What it cannot is refused if needed, and else made zero."""
    try:
        array = np.asarray(value)
    except ValueError:
        return value  # `coerce` says what is wrong with it
    if array.dtype.kind not in "iuf" or np.can_cast(array.dtype, dtype):
        return value
    least, most = dtype_bounds(dtype)
    exact = array.astype(np.float64) if is_float(array.dtype) else array
    outside = np.isfinite(exact) & ((exact < least) | (exact > most))
    if is_needed and outside.any():
        raise ValueError(
            f"{label(path)}: {array[outside].flat[0]} does not fit {dtype}; leave this field out "
            "of the transform's fields=, bring it into range, or turn on jax_enable_x64"
        )
    return np.where(outside, 0, array) if outside.any() else value


def _inside(space: Any, action: jax.Array) -> np.ndarray:
    """An action in the env's dtype, put on the env's bound where only rounding took it past."""
    array = np.asarray(action, space.dtype)
    if not is_float(space.dtype):
        return array
    clipped = np.clip(array, space.low, space.high)
    rounding = 4 * np.finfo(action.dtype).eps
    return np.where(np.isclose(array, clipped, rtol=rounding, atol=0), clipped, array)
