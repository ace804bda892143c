"""When episodes end, and what they add up to."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp

from jaxwrap.core import options
from jaxwrap.core.env import TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces.bounds import float_for
from jaxwrap.transforms.history import count_up
from jaxwrap.transforms.leafwise import leaves_of


@builtin
def time_limit(steps: int) -> Transform:
    """Truncate an episode after this many steps.

    >>> env = jw.pipe(jw.make("Pendulum-v1"), jw.time_limit(3), jw.autoreset())
    >>> jw.rollout(env, None, key, *env.reset(key), 6)[1].truncated.tolist()
    [False, False, True, False, False, True]
    """
    options.whole("steps", steps)

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        time = count_up(memory)
        return time, step.replace(truncated=step.truncated | (time >= steps))

    return Transform(lambda spec: spec.with_time_limit(steps), obs_fn)


@builtin
def terminate_when(fn: Callable[[TimeStep], chex.Array]) -> Transform:
    """Terminate an episode in any step for which `fn(step)` is true.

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
def record_episodes() -> Transform:
    """Keep `info["episode_return"]` and `info["episode_length"]`, complete where `step.done`.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.record_episodes(), jw.autoreset())
    >>> jw.rollout(env, None, key, *env.reset(key), 3)[1].info["episode_return"].tolist()
    [1.0, 2.0, 3.0]
    """

    def obs_fn(spec: Spec, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        rewards = [x.astype(float_for(x.dtype)) for x in leaves_of(spec.reward, step.reward)]
        if memory is None:
            totals, length = [jnp.zeros_like(reward) for reward in rewards], count_up(None)
        else:
            totals, length = [a + b for a, b in zip(memory[0], rewards)], count_up(memory[1])
        returns = jax.tree.unflatten(jax.tree.structure(spec.reward), totals)
        info = {**step.info, "episode_return": returns, "episode_length": length}
        return (totals, length), step.replace(info=info)

    return Transform(obs_fn=obs_fn)
