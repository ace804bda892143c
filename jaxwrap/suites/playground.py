"""MuJoCo Playground environments, in."""

import contextlib
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import chex

from jaxwrap.core.env import Params, State
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.suites.brax import Brax
from jaxwrap.suites.common import require, require_known, require_raw

if TYPE_CHECKING:
    import mujoco_playground


def make(name: str, params: Params = None, **kwargs: Any) -> Pipeline:
    suite = require("mujoco_playground", "playground")
    # registry.ALL_ENVS is fixed on import, and so lacks what a user has registered since.
    families = suite.dm_control_suite, suite.locomotion, suite.manipulation
    require_known(name, [known for family in families for known in family.ALL_ENVS])
    config = suite.registry.get_default_config(name)
    if "impl" in config:
        config.impl = "jax"  # Warp shares parts of its state between the envs of a batch
    return from_playground(suite.registry.load(name, config, kwargs), params=params)


def from_playground(
    env: "mujoco_playground.MjxEnv", episode_length: int | None = None, params: Params = None
) -> Pipeline:
    """A Playground env without its training wrappers.

    Each action is played `action_repeat` times, as the config says, and the limit counts those.

    Args:
        env: The env, which is never changed. Its `mjx_model` becomes the default params.
        episode_length: The time limit; by default the config's.
        params: Another `mjx.Model`, or a dict of changes such as `{"opt.gravity": [0, 0, -1.6]}`.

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
    return pipe(Playground(env, episode_length, params, config.get("action_repeat", 1)))


class Playground(Brax):
    """Playground has Brax's interface."""

    model_attribute = "_mjx_model"

    def render_all(self, states: Sequence[State], **options: Any) -> Sequence[chex.Array]:
        with contextlib.redirect_stderr(io.StringIO()):  # it shows a progress bar, even for one
            return super().render_all(states, **options)

    def drawn_part(self, state: State) -> State:
        return state
