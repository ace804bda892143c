"""An episode for each life of a game."""

from typing import NamedTuple

import chex
import jax.numpy as jnp

from jaxwrap._compiler.lanes import replace_where
from jaxwrap.core.env import Action, Env, Params, TimeStep, blank_step, where_masked
from jaxwrap.core.stage import StageContext, require_single
from jaxwrap.core.wrapper import Batching, Layer, Stateful, inside_batching
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Leaf
from jaxwrap.spaces.leaves import FLAG
from jaxwrap.stages.base import SimulationStage, WrapperStage
from jaxwrap.transforms.episode import TOTALS_COMPLETE


@builtin
def episodic_life() -> WrapperStage:
    """Terminate when `info["lives"]` drops, and go on with the same game in the next episode.

    The game restarts only when it is over, which `info["game_over"]` marks. Losing the last life
    ends nothing before that. Totals that were recorded inside this stage are of whole games.

    >>> env = jw.pipe(jw.make("ale/Breakout"), jw.atari_preprocessing(), jw.episodic_life())
    >>> sorted(env.spec.info)
    ['game_over', 'life_lost', 'lives', 'num_env_frames']
    """

    def wrap(env: Env, context: StageContext) -> Env:
        if env.host_simulator is None:
            require_single(env, "it changes when episodes end")
        elif not isinstance(env, Batching):
            raise ValueError(
                "it changes when episodes end, so on a simulator it goes before the normalisers "
                "and your own wrappers"
            )
        return inside_batching(env, EpisodicLife)

    return SimulationStage(wrap)


class _Last(NamedTuple):
    """The last step, from which the next life starts."""

    observation: chex.ArrayTree
    info: dict


class EpisodicLife(Stateful):
    def __init__(self, env: Env):
        lives = env.spec.info.get("lives")
        if not isinstance(lives, Leaf) or lives.shape:
            raise ValueError(
                f'needs one number in info["lives"], but info has {list(env.spec.info)}; '
                "report the lives left in both reset and step"
            )
        super().__init__(env)
        self.flags = ["game_over"]
        if "episode_return" in env.spec.info and TOTALS_COMPLETE not in env.spec.info:
            self.flags.append(TOTALS_COMPLETE)
        info = env.spec.info | dict.fromkeys(self.flags, FLAG)
        self.spec = env.spec.replace(info=info, resumes_games=True)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[Layer, TimeStep]:
        return self._remembered(*self.env.reset(key, params))

    def step(
        self, key: chex.PRNGKey, state: Layer, action: Action, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        layer, step = self._remembered(*self.env.step(key, state.inner, action, params))
        # Some games play on for a while with no life left, and would then end twice.
        lost = (step.info["lives"] < state.memory.info["lives"]) & (step.info["lives"] > 0)
        return layer, step.replace(terminated=step.terminated | lost)

    def restart(
        self, key: chex.PRNGKey, ended: Layer, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        def new_game() -> tuple[Layer, TimeStep]:
            return self._remembered(*self.env.restart(key, ended.inner, params))

        is_over = ended.memory.info["game_over"]
        if self.num_envs is None:
            layer = replace_where(is_over, lambda: new_game()[0], ended)
            first = blank_step(self.spec)
        else:  # a simulator, which has begun the new games already
            fresh, first = new_game()
            layer = where_masked(is_over, fresh, ended)
        return layer, first.replace(**layer.memory._asdict())

    def _remembered(self, inner: chex.ArrayTree, step: TimeStep) -> tuple[Layer, TimeStep]:
        step = step.replace(info=step.info | dict.fromkeys(self.flags, jnp.asarray(step.done)))
        return Layer(inner, _Last(step.observation, step.info)), step
