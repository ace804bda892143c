"""When episodes end, and what they add up to."""

from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxwrap.core import options
from jaxwrap.core.env import TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.core.tunable import ranging
from jaxwrap.pipeline.registry import builtin, builtin_with
from jaxwrap.spaces.bounds import float_for
from jaxwrap.spaces.fields import resolve
from jaxwrap.spaces.paths import prune
from jaxwrap.transforms.history import count_up
from jaxwrap.transforms.leafwise import leaves_of, with_leaves

TOTALS_COMPLETE = "episode_done"
"""The entry of `info` that marks complete totals, where `done` does not."""


@builtin_with(tunables={"steps": ranging(1)})
def time_limit(steps: options.Count) -> Transform:
    """Truncate an episode after this many steps.

    Args:
        steps: The length of the longest episode.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.time_limit(3), jw.autoreset())
    >>> jw.rollout(env, None, key, *env.reset(key), 6)[1].truncated.tolist()
    [False, False, True, False, False, True]
    """
    options.count("steps", steps)

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        time = count_up(memory)
        return time, step.replace(truncated=step.truncated | (time >= steps))

    return Transform(lambda spec: spec.with_time_limit(steps), obs_fn)


@builtin
def terminate_when(fn: Callable[[TimeStep], chex.Array]) -> Transform:
    """Terminate an episode in any step for which `fn(step)` is true.

    Args:
        fn: A pure function from one env's step to one bool.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.terminate_when(lambda step: step.reward > 0))
    >>> bool(env.step(key, env.reset(key)[0], 0)[1].terminated)
    True
    """

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        return memory, step.replace(terminated=step.terminated | options.one_flag("fn", fn(step)))

    return Transform(obs_fn=obs_fn)


@builtin
def non_episodic() -> Transform:
    """Never report an end. The env goes on from where it is, and is not reset.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.non_episodic(), jw.autoreset())
    >>> bool(jw.rollout(env, None, key, *env.reset(key), 300)[1].done.any())
    False
    """

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        return memory, step.replace(terminated=False, truncated=False)

    return Transform(Spec.without_time_limit, obs_fn)


@builtin
def record_episodes(info: Mapping[Any, str] | None = None) -> Transform:
    """Keep `info["episode_return"]` and `info["episode_length"]`, complete where `step.done`.

    Args:
        info: `{selector: "sum" or "last"}`. These entries of `info` are summed, as floats, over
            the episode's steps, or taken from the latest, and go under `info["episode_info"]`.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.record_episodes(), jw.autoreset())
    >>> jw.rollout(env, None, key, *env.reset(key), 3)[1].info["episode_return"].tolist()
    [1.0, 2.0, 3.0]
    """
    if info is not None and not (
        isinstance(info, Mapping) and all(how in ("sum", "last") for how in info.values())
    ):
        raise ValueError(f"""info must be like {{"score": "sum", "level": "last"}}, got {info!r}""")

    def chosen(spec: Spec) -> dict[int, str]:
        return {
            f.position: how for name, how in (info or {}).items() for f in resolve(spec.info, name)
        }

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        rewards = [x.astype(float_for(x.dtype)) for x in leaves_of(spec.reward, step.reward)]
        totals = _added(memory and memory[0], rewards)
        length = count_up(memory and memory[1])
        returns = jax.tree.unflatten(jax.tree.structure(spec.reward), totals)
        added = {"episode_return": returns, "episode_length": length}
        if TOTALS_COMPLETE in step.info:
            added[TOTALS_COMPLETE] = step.done
        if not (ways := chosen(spec)):
            return (totals, length), step.replace(info=step.info | added)

        entries = leaves_of(spec.info, step.info)
        summed = [position for position, how in ways.items() if how == "sum"]
        sums = _added(
            memory and memory[2], [entries[i].astype(float_for(entries[i].dtype)) for i in summed]
        )
        whole = with_leaves(spec.info, [*enumerate(entries), *zip(summed, sums)])
        added["episode_info"] = prune(whole, ways)
        return (totals, length, sums), step.replace(info=step.info | added)

    return Transform(obs_fn=obs_fn)


def _added(totals: list[jax.Array] | None, values: list[jax.Array]) -> list[jax.Array]:
    """Zeros when an episode starts, and then the totals with a step's values."""
    if totals is None:
        return [jnp.zeros_like(value) for value in values]
    return [total + value for total, value in zip(totals, values)]
