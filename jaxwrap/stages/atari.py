"""The DeepMind Atari recipe, composed from the other stages."""

from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.lanes import replace_where
from jaxwrap.core import options
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import StageContext, require_new_games, require_single
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import Memory
from jaxwrap.core.wrapper import Layer, Wrapper
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Discrete
from jaxwrap.spaces.fields import has
from jaxwrap.stages.base import WrapperStage
from jaxwrap.stages.console import Console, console_of
from jaxwrap.stages.frames import FRAMES, MOST_FRAMES, play, warm_up
from jaxwrap.stages.noop import NoopReset
from jaxwrap.stages.skip import FrameSkip, with_frames
from jaxwrap.transforms import image


@builtin
def atari_preprocessing(
    frame_skip: int = 4,
    noop_max: int = 30,
    screen_size: int = 84,
    grayscale: bool = True,
    *,
    fire: bool | None = None,
) -> WrapperStage:
    """No-op starts, frame skip, gray, a maximum over two frames, and a resize.

    A drop in `info["lives"]` stops the skip and sets `info["life_lost"]`, but the episode
    goes on. After that and after a reset, actions 1 and 2 are pressed if `fire` is true; by
    default, if the env's `action_meanings[1]` is `"FIRE"`.

    It works on any env. To end episodes on a lost life, add `episodic_life()`.

    Args:
        frame_skip: Frames for each action.
        noop_max: The most idle frames after a reset.
        screen_size: The side of the square screen.
        grayscale: Whether RGB becomes one gray channel.
        fire: Whether to press actions 1 and 2 when a life begins.

    >>> jw.pipe(jw.make("ale/Breakout"), jw.atari_preprocessing()).spec.observation
    Box(0, 255, (84, 84, 1), uint8)
    """
    options.whole("frame_skip", frame_skip, most=MOST_FRAMES)
    options.whole("noop_max", noop_max, least=0, most=MOST_FRAMES)
    options.whole("screen_size", screen_size)

    def wrap(env: Env, context: StageContext) -> Env:
        require_single(env, "it steps the inner env")
        require_new_games(env, "it would idle and fire")
        has_fire = len(env.action_meanings) >= 3 and env.action_meanings[1] == "FIRE"
        console, env = console_of(env), NoopReset(env, context.part("noop"), noop_max)
        if grayscale and has(env.spec.observation, image.rgb("channels_last")):
            env = image.grayscale().wrap(env, context.part("gray"))
        env = Transform(obs_fn=_watch_lives).wrap(env, context.part("lives"))
        skip = env, context.part("skip"), frame_skip, True, _lost_a_life
        skipping = _ConsoleSkip(console, grayscale, *skip) if console else FrameSkip(*skip)
        presses = has_fire if fire is None else fire
        env = _PressFire(env, skipping, context.part("fire")) if presses else skipping
        return image.resize(screen_size, screen_size).wrap(env, context.part("resize"))

    return WrapperStage(wrap)


def _lost_a_life(step: TimeStep) -> jax.Array:
    return step.info["life_lost"]


def _watch_lives(spec: Spec, key: chex.PRNGKey, before: Memory, step: TimeStep) -> tuple:
    lives = jnp.sum(step.info.get("lives", 0))
    lost = before is not None and lives < before
    return lives, step.replace(info=step.info | {"life_lost": lost})


class _ConsoleSkip(FrameSkip):
    """The same steps and states, from one call of the emulator."""

    def __init__(self, console: Console, gray: bool, *skip: Any):
        super().__init__(*skip)
        self.console, self.gray = console, gray

    def step(
        self, key: chex.PRNGKey, state: Layer, action: Action, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        keys, lives = self.frame_keys(key), state.memory
        inner, step = self.console.play(keys, self.unwrap(state), action, lives, self.gray)
        inner = state.inner._replace(inner=inner) if self.gray else inner
        return Layer(inner, step.info["lives"].astype(lives.dtype)), step


class _PressFire(Wrapper):
    """Steps as `skipping` does, but plays actions 1 and 2 for a frame each when a life begins."""

    def __init__(self, env: Env, skipping: FrameSkip, context: StageContext):
        super().__init__(env)
        self.skipping, self.own_key = skipping, context.key
        self.spec = with_frames(self.env.spec, skipping.skip + 2)
        action = self.spec.action
        if not isinstance(action, Discrete) or action.shape or action.n < 3:
            raise ValueError(f"cannot press actions 1 and 2 of {action}; pass fire=False")

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        keys = jax.random.split(self.own_key(key), 3)
        state, step = warm_up(self.env, keys, self.env.reset(key, params), self._press, params)
        return state, self.skipping.first_step(step)

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        state, step = self.skipping.step(key, state, action, params)

        def fire() -> tuple[State, TimeStep]:
            keys = jax.random.split(self.own_key(key), 2)
            following, after, count = play(self.env, keys, state, self._press, params)
            info = after.info | {FRAMES: step.info[FRAMES] + count, "life_lost": jnp.array(True)}
            reward = jax.tree.map(jnp.add, step.reward, after.reward)
            return following, after.replace(reward=reward, info=info)

        return replace_where(step.info["life_lost"] & ~step.done, fire, (state, step))

    def _press(self, index: jax.Array) -> jax.Array:
        return (index + 1).astype(self.spec.action.dtype)
