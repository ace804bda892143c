"""Running a policy for many steps, as one compiled loop."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from flax import struct

from jaxwrap.core import options
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.errors import blame
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces.sampling import typed_key

Policy = Callable[[Any, chex.PRNGKey, TimeStep], tuple[Any, Action, Any]]


class Trajectory(struct.PyTreeNode):
    """Transitions, time first. A field that was not kept is `None`.

    `next_observation` is what `action` led to, and never the start of another episode.

    >>> jw.Trajectory(observation=jnp.zeros((8, 4)), done=jnp.zeros(8, bool)).reward is None
    True
    """

    observation: Any = None
    action: Any = None
    reward: Any = None
    terminated: Any = None
    truncated: Any = None
    done: Any = None
    next_observation: Any = None
    info: Any = None
    extras: Any = None


FIELDS = tuple(field.name for field in dataclasses.fields(Trajectory))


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
) -> tuple[tuple[State, TimeStep, Any], Trajectory]:
    """Run `policy(carry, key, step) -> (carry, action, extras)`, or random actions if `None`.

    It is jitted, so weights that change must travel in `carry`. `keep` names the fields of
    the trajectory to store, and `progress` shows a bar.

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
        if isinstance(num_steps, jax.Array) and not isinstance(num_steps, jax.core.Tracer):
            num_steps = num_steps.item()
        options.whole("num_steps", num_steps, least=0)
        kept = set(FIELDS if keep is None else [keep] if isinstance(keep, str) else keep)
        if unknown := kept - set(FIELDS):
            raise ValueError(f"cannot keep {sorted(unknown)}; choose from {FIELDS}")
    settings = env, policy, int(num_steps), frozenset(kept), progress
    return _rollout(*settings, key, state, step, params, carry)


@functools.partial(jax.jit, static_argnums=range(5))
def _rollout(
    env: Pipeline,
    policy: Policy | None,
    num_steps: int,
    kept: frozenset[str],
    progress: bool,
    key: chex.PRNGKey,
    state: State,
    step: TimeStep,
    params: Params,
    carry: Any,
) -> tuple[tuple[State, TimeStep, Any], Trajectory]:
    def advance(loop: tuple, inputs: tuple) -> tuple[tuple, Trajectory]:
        (state, before, carry), (_, (policy_key, env_key)) = loop, inputs
        if policy is None:
            action, extras = env.sample_action(policy_key, before.observation), None
        else:
            carry, action, extras = _act(policy, carry, policy_key, before)
        state, after = env.step(env_key, state, action, params)
        record = {"observation": before.observation, "action": action, "extras": extras}
        record["next_observation"] = after.final_observation
        values = {name: record[name] if name in record else getattr(after, name) for name in kept}
        return (state, after, carry), Trajectory(**values)

    body: Callable = advance
    if progress:
        from jax_tqdm import scan_tqdm

        body = scan_tqdm(num_steps, desc="rollout")(advance)
    keys = jax.random.split(typed_key(key), (num_steps, 2))
    return jax.lax.scan(body, (state, step, carry), (jnp.arange(num_steps), keys))


def _act(policy: Policy, carry: Any, key: chex.PRNGKey, step: TimeStep) -> tuple:
    usage = (
        "rollout: a policy is (carry, key, step) -> (carry, action, extras); "
        "for a plain fn(key, observation) -> action, pass jw.policy(fn)"
    )
    try:
        inspect.signature(policy).bind(carry, key, step)
    except TypeError:
        raise TypeError(usage) from None
    result = policy(carry, key, step)
    if not (isinstance(result, tuple) and len(result) == 3):
        raise TypeError(usage)
    return result


@dataclasses.dataclass(frozen=True)
class _Lifted:
    fn: Callable[[chex.PRNGKey, Any], Action]

    def __call__(self, carry: Any, key: chex.PRNGKey, step: TimeStep) -> tuple[Any, Action, None]:
        return carry, self.fn(key, step.observation), None


def policy(fn: Callable[[chex.PRNGKey, Any], Action]) -> Policy:
    """Lift `fn(key, observation) -> action`, which sees the whole batch, to a policy.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(16))
    >>> follow = jw.policy(lambda key, x: (x[:, 2] + x[:, 3] > 0).astype(int))
    >>> _, trajectory = jw.rollout(env, follow, key, *env.reset(key), 50)
    >>> bool(trajectory.done.any())
    False
    """
    return _Lifted(fn)


def episode_stats(trajectory: Trajectory, first_only: bool = False) -> dict[str, Any]:
    """The mean return and length of the episodes that finished (NaN if none did), and their number.

    Short episodes finish more often. To evaluate, pass `first_only`: it counts one episode
    for each env, and gives NaN unless every env finished one.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.time_limit(5), jw.record_episodes())
    >>> env = jw.pipe(env, jw.vectorize(2))
    >>> _, trajectory = jw.rollout(env, None, key, *env.reset(key), 12)
    >>> {name: value.item() for name, value in jw.episode_stats(trajectory).items()}
    {'episode_return': 5.0, 'episode_length': 5.0, 'num_episodes': 4}
    """
    done, info = trajectory.done, trajectory.info
    if done is None or info is None:
        raise ValueError('episode_stats needs "done" and "info"; add them to rollout\'s keep')
    if "episode_return" not in info:
        raise ValueError(
            "episode_stats needs episode totals; add jw.record_episodes() to the pipeline"
        )
    if done.ndim > 2:
        raise ValueError("episode_stats needs time first; for seeds, use jax.vmap(episode_stats)")
    # An env that is not reset goes on reporting the end of the same episode.
    time = jax.lax.broadcasted_iota(jnp.int32, done.shape, 0)
    ends = jnp.where(jnp.roll(done, 1, axis=0) & (time > 0), time - 1, -(2**31))
    last_end = jax.lax.cummax(ends)
    done = done & (last_end < 0 if first_only else last_end <= time - info["episode_length"])
    count = jnp.sum(done)
    divisor = jnp.where(done.any(0).all(), count, jnp.nan) if first_only else count

    def mean(total: jax.Array) -> jax.Array:
        finished = jnp.expand_dims(done, range(done.ndim, total.ndim))
        return jnp.where(finished, total * 1.0, 0).sum(range(done.ndim)) / divisor

    means = {name: jax.tree.map(mean, info[name]) for name in ("episode_return", "episode_length")}
    return means | {"num_episodes": count}
