"""What a policy is, and tracing one as it is now."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import chex
import jax
import jax.numpy as jnp
from flax.errors import TraceContextError

from jaxwrap._compiler.programs import Program, Values, trace
from jaxwrap.core.env import Action, Env, TimeStep
from jaxwrap.core.settled import strong
from jaxwrap.core.spec import Spec
from jaxwrap.pipeline.inputs import screened_action
from jaxwrap.pipeline.pipeline import Pipeline

Policy = Callable[[Any, chex.PRNGKey, TimeStep], tuple[Any, Action, Any]]

_USAGE = (
    "rollout: a policy is (carry, key, step) -> (carry, action, extras); "
    "for a plain fn(key, observation) -> action, pass jw.policy(fn)"
)
_CHANGES_ITSELF = (
    "A module that changes itself as it acts, as nnx.Rngs, dropout and batch norm do, goes in "
    "carry: pass carry=module, and have the policy call the module that it gets and return it"
)


@dataclasses.dataclass(frozen=True)
class _Lifted:
    fn: Callable[[chex.PRNGKey, Any], Action]

    def __call__(self, carry: Any, key: chex.PRNGKey, step: TimeStep) -> tuple[Any, Action, None]:
        return carry, self.fn(key, step.observation), None


def policy(fn: Callable[[chex.PRNGKey, Any], Action]) -> Policy:
    """Lift `fn(key, observation) -> action`, which sees the whole batch, to a policy.

    Args:
        fn: A pure function of a key and the observation.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(16))
    >>> follow = jw.policy(lambda key, x: (x[:, 2] + x[:, 3] > 0).astype(int))
    >>> _, trajectory = jw.rollout(env, follow, key, *env.reset(key), 50)
    >>> bool(trajectory.done.any())
    False
    """
    return _Lifted(fn)


def trace_policy(
    policy: Policy, spec: Spec, carry: Any, key: chex.PRNGKey, step: TimeStep
) -> tuple[Program, Values, Any]:
    """The policy's program and values, and `carry` in the dtypes that it settles on."""
    try:
        inspect.signature(policy).bind(carry, key, step)
    except TypeError:
        raise TypeError(_USAGE) from None
    act, carry = functools.partial(_act, policy, spec), _with_static_functions(carry)
    program, values = trace(act, carry, key, step)
    if (settled := promoted(carry, program.output_types[0])) is not carry:
        program, values = trace(act, settled, key, step)
    return program, values, settled


@contextlib.contextmanager
def suggesting_carry() -> Iterator[None]:
    """Add the remedy to the errors of a policy that changes itself."""
    try:
        yield
    except TraceContextError as error:
        raise ValueError(f"rollout: the policy changes a module. {_CHANGES_ITSELF}") from error
    except jax.errors.UnexpectedTracerError as error:
        error.add_note(f"rollout: the policy may have kept a traced value. {_CHANGES_ITSELF}.")
        raise


def promoted(tree: Any, types: Any) -> Any:
    """`tree` with its Python scalars promoted as `lax.scan` does, or itself if none needs it."""
    leaves, containers = jax.tree.flatten(tree)
    targets = jax.tree.leaves(types)

    def is_unsettled(x: Any, target: Any) -> bool:
        own = jax.typeof(x)
        return own.weak_type and own.dtype != target.dtype

    # Other differences are errors, which the scan reports.
    if len(leaves) != len(targets) or not any(map(is_unsettled, leaves, targets)):
        return tree
    leaves = [
        strong(x, jnp.result_type(x, target)) if is_unsettled(x, target) else x
        for x, target in zip(leaves, targets)
    ]
    return jax.tree.unflatten(containers, leaves)


def _act(policy: Policy, spec: Spec, carry: Any, key: chex.PRNGKey, step: TimeStep) -> tuple:
    result = policy(as_given(carry), key, step)
    if not (isinstance(result, tuple) and len(result) == 3):
        raise TypeError(_USAGE)
    if not isinstance(result[1], jax.Array):
        screened_action(spec, result[1])  # the env will no longer see which values are constant
    return _with_static_functions(result[0]), *result[1:]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Function:
    fn: Callable


def _with_static_functions(carry: Any) -> Any:
    """An equinox module has its activations among its leaves, and a loop carries only arrays."""
    if not any(map(callable, jax.tree.leaves(carry))):
        return carry
    return jax.tree.map(lambda x: _Function(x) if callable(x) else x, carry)


def as_given(carry: Any) -> Any:
    """Undo what `trace_policy` does to the functions in a carry."""

    def is_held(node: Any) -> bool:
        return isinstance(node, _Function)

    if not any(map(is_held, jax.tree.leaves(carry, is_leaf=is_held))):
        return carry
    return jax.tree.map(lambda x: x.fn if is_held(x) else x, carry, is_leaf=is_held)


def acting(env: Env, program: Program | None, values: Values) -> Policy:
    """The traced policy, or else random legal actions. Call it outside the loop."""
    if program is not None:
        return program.given(values)
    return lambda carry, key, step: (carry, env.sample_action(key, step.observation), None)


def compiled_with(
    env: Pipeline, program: Program | None, loop: Callable, key: Hashable
) -> Callable:
    """`loop` jitted, or the one compiled earlier for the same `key` and an equal policy."""
    if program is not None and not program.can_be_shared():
        return env.jitted(loop)
    return env.cached((key, program), lambda: env.jitted(loop))
