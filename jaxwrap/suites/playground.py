"""MuJoCo Playground environments, in."""

from typing import Any

from jaxwrap.core.env import Params
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.suites.brax import Brax
from jaxwrap.suites.common import refuse_params, require, require_known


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


def from_playground(env: Any, episode_length: int | None = None) -> Pipeline:
    """A Playground env without its training wrappers. The time limit defaults to its config's.

    >>> from mujoco_playground import registry
    >>> with jax.numpy_rank_promotion("allow"):  # the default, which MJX needs
    ...     pendulum = registry.load("PendulumSwingup", config_overrides={"impl": "jax"})
    ...     jw.from_playground(pendulum).spec.observation.shape
    (3,)
    """
    if episode_length is None:
        episode_length = env.unwrapped._config.get("episode_length", 1000)
    return pipe(Playground(env, episode_length))


class Playground(Brax):
    """Playground has Brax's interface."""
