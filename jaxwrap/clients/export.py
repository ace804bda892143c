"""Environments and transforms, out: for trainers and simulators that expect another interface."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from jaxwrap.core.env import Env
from jaxwrap.core.errors import blame
from jaxwrap.core.transform import Transform
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.spaces import Space
from jaxwrap.stages.autoreset import autoreset
from jaxwrap.suites.common import require

if TYPE_CHECKING:
    import brax.envs
    import gymnasium
    from gymnax.environments.environment import Environment


def to_gymnax(env: Env, legacy: bool = False) -> "Environment":
    """One auto-resetting gymnax env.

    Under the trainer's own `vmap`, only the environments that finished compute a reset.

    Args:
        env: One environment; the trainer does the batching.
        legacy: Whether `step` gives the five values that rejax expects.

    >>> env = jw.to_gymnax(jw.pipe(jw.make("CartPole-v1"), jw.time_limit(50)), legacy=True)
    >>> observation, state = env.reset(key, env.default_params)
    >>> observation, state, reward, done, info = env.step(key, state, 1, env.default_params)
    >>> env.default_params.max_steps_in_episode
    50
    """
    from jaxwrap.clients.as_gymnax import GymnaxEnv

    with blame("to_gymnax"):
        return GymnaxEnv(_one_that_resets(env), legacy)


def to_brax(env: Env) -> "brax.envs.Env":
    """An env for `brax.training`, to be given with `wrap_env=False`.

    It has an env for each key that `reset` gets, and every episode has a fresh start.

    Args:
        env: One environment, whose action is an array of floats and whose reward is a number.

    >>> env = jw.to_brax(jw.pipe(jw.make("Pendulum-v1"), jw.rescale_action(), jw.time_limit(1)))
    >>> state = env.step(env.reset(jax.random.split(key, 2)), jnp.zeros((2, 1)))
    >>> state.obs.shape, state.info["truncation"].tolist()
    ((2, 3), [1.0, 1.0])
    """
    require("brax.envs", "brax")
    from jaxwrap.clients.as_brax import BraxEnv

    with blame("to_brax"):
        return BraxEnv(_one_that_resets(env))


def _one_that_resets(env: Env) -> Pipeline:
    env = pipe(env)
    if env.num_envs is not None:
        raise ValueError(
            "the trainer does the batching, so leave out vectorize and the running "
            "statistics after it; for fixed ones, use jw.as_transform(pipeline, statistics)"
        )
    return env if env.autoresets else pipe(env, autoreset())


def to_gymnasium(
    env: Env, *, statistics: Mapping | None = None
) -> "gymnasium.Env | gymnasium.vector.VectorEnv":
    """A `gymnasium.Env`, or for a batch a `VectorEnv` that resets in the same step.

    Where the env has a renderer, the `render_mode` is `"rgb_array"`.

    Args:
        env: One environment or a batch, whose reward is a number.
        statistics: Running statistics to start from. They go on across resets.

    >>> env = jw.to_gymnasium(jw.make("CartPole-v1"))
    >>> observation, info = env.reset(seed=0)
    >>> env.step(1)[1:4]
    (1.0, False, False)
    """
    require("gymnasium", "gymnasium")
    from jaxwrap.clients.as_gymnasium import GymnasiumEnv, GymnasiumVectorEnv

    with blame("to_gymnasium"):
        env = pipe(env)
        return (GymnasiumEnv if env.num_envs is None else GymnasiumVectorEnv)(env, statistics)


def wrap_gymnasium(
    gym_env: "gymnasium.Env", transform: Transform, *, info: Space = None
) -> "gymnasium.Wrapper":
    """A Gymnasium env seen through a transform, which runs jitted, with NumPy in and out.

    The fields and actions that it leaves alone pass by untouched, in the env's own dtypes.

    Args:
        gym_env: One `gymnasium.Env`.
        transform: A triple, as from `jw.chain` or `jw.deployed`.
        info: The space of the `info` entries that the transform reads. The others pass by.

    >>> import gymnasium
    >>> env = jw.wrap_gymnasium(gymnasium.make("CartPole-v1"), jw.frame_stack(3))
    >>> env.reset(seed=0)[0].shape
    (3, 4)
    """
    require("gymnasium", "gymnasium")
    from jaxwrap.clients.as_gymnasium import TransformWrapper

    with blame("wrap_gymnasium"):
        return TransformWrapper(gym_env, transform, info)
