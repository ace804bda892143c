"""Gymnasium's envs and vector envs, by name or as objects."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jaxwrap.core import options
from jaxwrap.core.env import Params
from jaxwrap.core.errors import blame
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.suites.common import refuse_params, require
from jaxwrap.suites.simulators.atari import AtariByMask, AtariInTheStep
from jaxwrap.suites.simulators.env import MOST_ENVS, MOST_HEAVY_ENVS, simulated
from jaxwrap.suites.simulators.envpool import Pool
from jaxwrap.suites.simulators.source import Source
from jaxwrap.suites.simulators.vector import ResetByMask, ResetInTheStep

if TYPE_CHECKING:
    import gymnasium


def from_gymnasium(
    env: "gymnasium.Env | gymnasium.vector.VectorEnv", *, info: Mapping | None = None
) -> Pipeline:
    """A simulator outside JAX, as a batch that resets itself. It is not pure.

    It is reset and stepped once here, to see what its `info` holds.

    Args:
        env: A Gymnasium env, which becomes a batch of one, or a vector env in any auto-reset
            mode, such as ale-py's or EnvPool's.
        info: Spaces for entries of `info` that the first step lacks, or `None` for one to leave
            out, as in `{"is_success": jw.Box(dtype=bool), "contacts": None}`.

    >>> import gymnasium
    >>> env = jw.from_gymnasium(gymnasium.make_vec("CartPole-v1", 4, "sync"))
    >>> jw.rollout(env, None, key, *env.reset(key), 100)[1].observation.shape
    (100, 4, 4)
    >>> env.close()
    """
    with blame("from_gymnasium"):
        source = _source(env)
    return simulated(source, info)


def make(
    name: str,
    params: Params = None,
    num_envs: int = 1,
    vectorization_mode: str = "sync",
    info: Mapping | None = None,
    **kwargs: Any,
) -> Pipeline:
    refuse_params(params)
    gym = require("gymnasium", "gymnasium")
    most = (
        MOST_HEAVY_ENVS if vectorization_mode in ("async", gym.VectorizeMode.ASYNC) else MOST_ENVS
    )
    num_envs = options.whole("num_envs", num_envs, most=most)
    try:
        env = gym.make_vec(name, num_envs, vectorization_mode, **kwargs)
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv) as error:
        raise ValueError(str(error)) from None
    except gym.error.DependencyNotInstalled as error:
        raise ModuleNotFoundError(str(error)) from error
    try:
        source = _source(env)
    except ValueError:
        env.close()
        raise
    if not kwargs.get("wrappers"):  # which may have a limit of their own
        limit = kwargs.get("max_episode_steps") or env.spec.max_episode_steps
        source.max_steps = None if limit == -1 else limit
    return simulated(source, info)


def _source(env: Any) -> Source:
    gym = require("gymnasium", "gymnasium")
    if not isinstance(env, gym.vector.VectorEnv):
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"needs a gymnasium.Env or a VectorEnv, got {type(env).__name__}; "
                'for a name, use jw.make("gymnasium/<id>", num_envs=n)'
            )
        single = env
        env = gym.vector.SyncVectorEnv([lambda: single], copy=False)
    inner, modes = env.unwrapped, gym.vector.AutoresetMode
    if _is_a(inner, "envpool.python.envpool", "EnvPoolMixin"):
        if inner is not env:
            raise ValueError("a key cannot seed a pool inside a wrapper; pass the pool itself")
        return Pool(env)

    # Vector envs of one class share their metadata, which so tells the mode of the latest.
    mode = modes(getattr(inner, "autoreset_mode", env.metadata.get("autoreset_mode", "NextStep")))
    is_atari = _is_a(inner, "ale_py", "AtariVectorEnv")
    if is_atari and inner.batch_size != inner.num_envs:
        raise ValueError("every env steps at once, so leave batch_size out")
    is_async = isinstance(inner, gym.vector.AsyncVectorEnv)
    if mode is modes.NEXT_STEP and is_async and not inner.shared_memory:
        raise ValueError(
            "without shared memory, an AsyncVectorEnv drops an action after a partial reset; "
            'build it with shared_memory=True, or with autoreset_mode="SameStep"'
        )
    if mode is modes.SAME_STEP:
        source: Source = AtariInTheStep(env) if is_atari else ResetInTheStep(env)
    else:
        source = AtariByMask(env) if is_atari else ResetByMask(env)
    if isinstance(inner, gym.vector.SyncVectorEnv):
        limits = [each.spec and each.spec.max_episode_steps for each in inner.envs]
        source.max_steps = max(limits) if all(limits) else None
    return source


def _is_a(env: Any, module: str, name: str) -> bool:
    """`isinstance`, for a class of a package that need not be installed."""
    return module in sys.modules and isinstance(env, getattr(sys.modules[module], name))
