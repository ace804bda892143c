"""MuJoCo Playground environments, in."""

from typing import TYPE_CHECKING, Any

from jaxwrap.core.env import Params
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.suites.brax import Brax
from jaxwrap.suites.common import refuse_params, require, require_known, require_raw

if TYPE_CHECKING:
    import mujoco_playground


def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    suite = require("mujoco_playground", "playground")
    # registry.ALL_ENVS is fixed on import, and so lacks what a user has registered since.
    families = suite.dm_control_suite, suite.locomotion, suite.manipulation
    require_known(name, [known for family in families for known in family.ALL_ENVS])
    refuse_params(params)
    config = suite.registry.get_default_config(name)
    if "impl" in config:
        config.impl = "jax"  # Warp shares parts of its state between the envs of a batch
    return from_playground(suite.registry.load(name, config, kwargs))


def from_playground(env: "mujoco_playground.MjxEnv", episode_length: int | None = None) -> Pipeline:
    """A Playground env without its training wrappers. The time limit defaults to its config's.

    Each action is played `action_repeat` times, as the config says, and the limit counts those.

    >>> from mujoco_playground import registry
    >>> with jax.numpy_rank_promotion("allow"):  # the default, which MJX needs
    ...     pendulum = registry.load("PendulumSwingup", config_overrides={"impl": "jax"})
    ...     jw.from_playground(pendulum).spec.observation.shape
    (3,)
    """
    wrapper = require("mujoco_playground", "playground").wrapper
    require_raw(env, wrapper.BraxAutoResetWrapper, wrapper.BraxDomainRandomizationVmapWrapper)
    config = env.unwrapped._config
    if episode_length is None:
        episode_length = config.get("episode_length", 1000)
    return pipe(Playground(env, episode_length, config.get("action_repeat", 1)))


class Playground(Brax):
    """Playground has Brax's interface."""
