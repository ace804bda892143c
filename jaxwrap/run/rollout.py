"""Running a policy for many steps, as one compiled loop."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.blocks import scan_in_blocks
from jaxwrap._compiler.programs import Program, Values
from jaxwrap._compiler.varying import vary_together
from jaxwrap.core import options
from jaxwrap.core.env import Env, Params, State, TimeStep, step_space
from jaxwrap.core.errors import blame
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.run.policies import (
    Policy,
    acting,
    as_given,
    compiled_with,
    promoted,
    suggesting_carry,
    trace_policy,
)
from jaxwrap.run.trajectory import FIELDS, Trajectory
from jaxwrap.spaces.sampling import typed_key

MOST_STEPS = 10**8
"""The keys of all steps are made first, and these take 1.6 GB."""
MOST_BYTES = 2**40
"""Of a trajectory, on each device."""

_USUAL = set(FIELDS) - {"state"}


class _Loop(NamedTuple):
    """All that a pipeline's compiled loop depends on, besides its policy and arguments."""

    num_steps: int
    kept: frozenset[str]
    progress: bool
    unroll: int | None


def rollout(
    env: Env,
    policy: Policy | None,
    key: chex.PRNGKey,
    state: State,
    step: TimeStep,
    num_steps: int,
    *,
    params: Params = None,
    carry: Any = None,
    keep: str | Iterable[str] | None = None,
    progress: bool = False,
    unroll: int | None = None,
) -> tuple[tuple[State, TimeStep, Any], Trajectory]:
    """Play many steps in one compiled loop, and return `(state, step, carry), trajectory`.

    The policy acts as it is at this call. Other weights or numbers in it do not compile again.

    Args:
        env: An env or a pipeline, usually a batch.
        policy: `policy(carry, key, step) -> (carry, action, extras)`, or `None` for random actions.
        key: Seeds the policy and the steps.
        state: What the last `reset` or `step` returned.
        step: The step that came with `state`.
        num_steps: At most 100,000,000.
        params: The innermost env's, for this call; `None` for its defaults.
        carry: What the policy changes from step to step, such as a module with dropout.
        keep: The fields of the trajectory to store; by default all but `"state"`.
        progress: Whether to show a bar.
        unroll: As for `lax.scan`, up to 64. By default an accelerator runs about four short steps
            at a time, which launches fewer kernels and takes longer to compile; 1 turns that off.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(16))
    >>> (state, step, _), trajectory = jw.rollout(env, None, key, *env.reset(key), 100)
    >>> trajectory.observation.shape
    (100, 16, 4)
    """
    with blame("rollout"):
        if not isinstance(env, Pipeline):
            raise TypeError("needs a pipeline, such as jw.pipe(env, jw.vectorize(num_envs))")
        if not isinstance(step, TimeStep):
            raise TypeError(
                "after the key come the state and the step that env.reset(key) returned"
            )
        num_steps = options.whole("num_steps", num_steps, least=0, most=MOST_STEPS)
        unroll = None if unroll is None else options.whole("unroll", unroll, most=64)
        kept = frozenset(_USUAL if keep is None else [keep] if isinstance(keep, str) else keep)
        if unknown := kept - set(FIELDS):
            raise ValueError(f"cannot keep {sorted(unknown)}; choose from {FIELDS}")
    key, program, values = typed_key(key), None, None
    state, step = vary_together((state, step), (key, params, carry))
    with suggesting_carry():
        if policy is not None:
            final = None if step.final is None else env.spec.observation
            step = promoted(step, step_space(env.spec).replace(final=final))
            program, values, carry = trace_policy(policy, env.spec, carry, key, step)
        loop = _Loop(num_steps, kept, bool(progress), unroll)
        run = compiled_with(env, program, functools.partial(_rollout, env, program, loop), loop)
        (state, step, carry), trajectory = run(values, key, state, step, params, carry)
    return (state, step, as_given(carry)), trajectory


def _rollout(
    env: Pipeline,
    program: Program | None,
    loop: _Loop,
    values: Values,
    key: chex.PRNGKey,
    state: State,
    step: TimeStep,
    params: Params,
    carry: Any,
) -> tuple[tuple[State, TimeStep, Any], Trajectory]:
    policy = acting(env, program, values)

    def advance(current: tuple, inputs: tuple) -> tuple[tuple, Trajectory]:
        (state, before, carry), (_, policy_key, env_key) = current, inputs
        carry, action, extras = policy(carry, policy_key, before)
        record = {"observation": before.observation, "action": action, "extras": extras}
        record["state"] = env.unwrap(state) if "state" in loop.kept else None
        state, after = vary_together(env.step(env_key, state, action, params), state)
        record["next_observation"] = after.final_observation
        kept = {
            name: record[name] if name in record else getattr(after, name) for name in loop.kept
        }
        return (state, after, carry), Trajectory(**kept)

    body: Callable = advance
    if loop.progress:
        from jax_tqdm import scan_tqdm

        body = scan_tqdm(loop.num_steps, desc="rollout")(advance)
    keys = jax.random.split(key, (loop.num_steps, 2))
    inputs = jnp.arange(loop.num_steps), keys[:, 0], keys[:, 1]
    last, trajectory = scan_in_blocks(
        body, (state, step, carry), inputs, loop.num_steps, loop.unroll
    )
    _require_storable(trajectory)
    return last, trajectory


def _require_storable(trajectory: Trajectory) -> None:
    size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(trajectory))
    # The size is symbolic when a batch of any size is exported.
    if isinstance(size, int) and size > MOST_BYTES * jax.device_count():
        raise ValueError(
            f"rollout: the trajectory would take {size / 2**40:,.1f} TiB; "
            "name fewer fields in keep=, or run fewer steps in each call"
        )
