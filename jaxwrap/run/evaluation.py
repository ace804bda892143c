"""One whole episode for each env, to score a policy."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.hints import with_hints
from jaxwrap._compiler.programs import Program, Values
from jaxwrap._compiler.varying import vary_together
from jaxwrap.core import options
from jaxwrap.core.env import Env, Params, State, TimeStep, where_masked
from jaxwrap.core.errors import blame
from jaxwrap.core.stage import Stage
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.run.policies import Policy, acting, compiled_with, suggesting_carry, trace_policy
from jaxwrap.run.trajectory import TOTALS, Trajectory, complete, episode_stats
from jaxwrap.spaces.sampling import typed_key
from jaxwrap.stages.normalize import freeze
from jaxwrap.transforms.episode import record_episodes

MOST_STEPS = 10**6
"""Where to give up by default, so that an episode that never ends cannot hang the caller."""


def evaluate(
    env: Env,
    policy: Policy | None,
    key: chex.PRNGKey,
    *,
    carry: Any = None,
    statistics: Mapping | None = None,
    params: Params = None,
    tuned: Mapping | None = None,
    max_steps: int | None = None,
) -> dict[str, Any]:
    """Play one whole episode in each env, and return what `episode_stats` does. Jittable.

    It stops when the last env has finished. The totals are those of the pipeline's
    `record_episodes`, or else of the rewards just before it is batched.

    Args:
        env: An env or a pipeline, usually a batch.
        policy: As for `rollout`.
        key: Seeds the reset, the policy and the steps.
        carry: The policy's first.
        statistics: Running statistics, which are held still. A normaliser needs them.
        params: The innermost env's.
        tuned: Values for some of the tunables.
        max_steps: Where to give up, by default after a million steps or the spec's longer limit.
            The means are NaN if an env has not finished by then.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.vectorize(8))
    >>> int(jw.evaluate(env, None, key)["episode_length"])
    200
    """
    with blame("evaluate"):
        env = pipe(env)
        frozen = env.cached(evaluate, lambda: _recording(freeze(env)))
        if max_steps is None:
            # Params and tunables may lengthen an episode, so the spec's limit is no cap.
            max_steps = max(MOST_STEPS, env.spec.max_steps or 0)
        most = options.whole("max_steps", max_steps)
        if statistics is None and any(stage.needs_statistics for stage in frozen.stages):
            raise ValueError("it holds the normalisers still; pass statistics=jw.statistics(state)")
    reset_key, key = jax.random.split(typed_key(key))
    state, step = frozen.reset(reset_key, params, statistics=statistics, tuned=tuned)
    state, step = vary_together((state, step), (key, params, carry))
    program, values = None, None
    with suggesting_carry():
        if policy is not None:
            program, values, carry = trace_policy(policy, frozen.spec, carry, key, step)
        run = compiled_with(
            frozen, program, functools.partial(_evaluate, frozen, program), evaluate
        )
        return run(values, key, state, step, params, carry, most)


def _recording(env: Pipeline) -> Pipeline:
    if "episode_return" in env.spec.info:
        return env

    def is_single(link: Pipeline | None) -> bool:
        return link is not None and link.num_envs is None and not link.autoresets

    def recorded(stage: Stage, after: Pipeline) -> list[Stage]:
        starts_batching = is_single(after.parent) and not is_single(after)
        return [record_episodes(), stage] if starts_batching else [stage]

    if env.host_simulator:
        return env.rebuilt(lambda stage, _: [stage], first=[record_episodes()])
    if is_single(env) or not is_single(env.lineage()[0]):
        return pipe(env, record_episodes())
    return env.rebuilt(recorded)


class _Progress(NamedTuple):
    time: jax.Array
    finished: jax.Array
    totals: dict[str, Any]
    state: State
    step: TimeStep
    carry: Any


def _evaluate(
    env: Pipeline,
    program: Program | None,
    values: Values,
    key: chex.PRNGKey,
    state: State,
    step: TimeStep,
    params: Params,
    carry: Any,
    max_steps: jax.Array,
) -> dict[str, Any]:
    policy, keys = acting(env, program, values), list(jax.random.split(key))

    def totals_in(step: TimeStep) -> dict[str, Any]:
        return {name: step.info[name] for name in TOTALS if name in step.info}

    def advance(now: _Progress) -> _Progress:
        policy_key, env_key = (with_hints(jax.random.fold_in, key, now.time) for key in keys)
        carry, action, _ = policy(now.carry, policy_key, now.step)
        state, step = vary_together(env.step(env_key, now.state, action, params), now.state)
        totals = where_masked(now.finished, now.totals, totals_in(step))
        finished = now.finished | complete(step.done, step.info)
        return _Progress(now.time + 1, finished, totals, state, step, carry)

    start = _Progress(jnp.int32(0), step.done, totals_in(step), state, step, carry)
    end = jax.lax.while_loop(lambda x: ~x.finished.all() & (x.time < max_steps), advance, start)
    last = jax.tree.map(lambda x: x[None], Trajectory(done=end.finished, info=end.totals))
    return episode_stats(last, first_only=True)
