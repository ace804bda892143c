"""Recorded transitions, and the statistics of their episodes."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from jaxwrap.run.data_table import data_table
from jaxwrap.spaces.table import Description
from jaxwrap.transforms.episode import TOTALS_COMPLETE


class Trajectory(struct.PyTreeNode):
    """Transitions, time first. A field that was not kept is `None`.

    Attributes:
        observation: What the policy saw.
        action: What it did.
        reward: What it got for that.
        terminated: Whether the episode truly ended.
        truncated: Whether it was cut short.
        done: Either of those.
        next_observation: What `action` led to, and never the start of another episode.
        info: That of the step which `action` led to.
        extras: The policy's third result.
        state: The innermost env's, before the action.

    >>> jw.Trajectory(observation=jnp.zeros((8, 4)), done=jnp.zeros(8, bool))
    Trajectory
        observation  float32[8, 4]  0 to 0
        done         bool[8]        0 true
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
    state: Any = None

    def table(self) -> Description:
        """The table that it prints as."""
        return data_table("Trajectory", {name: getattr(self, name) for name in FIELDS})

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


FIELDS = tuple(field.name for field in dataclasses.fields(Trajectory))
TOTALS = ("episode_return", "episode_length", "episode_info")


def complete(done: jax.Array, info: dict[str, Any]) -> jax.Array:
    """Where the totals are those of a whole episode, which under `episodic_life` is a game."""
    return info.get(TOTALS_COMPLETE, done)


def episode_stats(trajectory: Trajectory, first_only: bool = False) -> dict[str, Any]:
    """The mean return and length of the episodes that finished (NaN if none did), and their number.

    Short episodes finish more often, so the plain mean is for learning curves.

    Args:
        trajectory: With `done` and `info`, from a pipeline that has `record_episodes`.
        first_only: Count one episode for each env, and give NaN unless every env finished one.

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
    # An env that is not reset goes on reporting the end of the same episode. That its length
    # never starts again is the only sign, since it may count frames, many to a step.
    length, done = info["episode_length"], complete(done, info)
    is_reset = jnp.any(length[1:] <= length[:-1])
    is_first = jnp.cumsum(done, axis=0) == 1
    done = done & (is_first if first_only else is_first | is_reset)
    count = jnp.sum(done)
    divisor = jnp.where(done.any(0).all(), count, jnp.nan) if first_only else count

    def mean(total: jax.Array) -> jax.Array:
        finished = jnp.expand_dims(done, range(done.ndim, total.ndim))
        return jnp.where(finished, total * 1.0, 0).sum(range(done.ndim)) / divisor

    means = {name: jax.tree.map(mean, info[name]) for name in TOTALS if name in info}
    return means | {"num_episodes": count}
