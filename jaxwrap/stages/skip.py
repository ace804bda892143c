"""Repeating an action."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap._compiler.pinned import Pinned
from jaxwrap.core import options
from jaxwrap.core.env import Action, Env, Params, State, TimeStep, blank_step
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import StageContext, require_single
from jaxwrap.core.wrapper import Wrapper
from jaxwrap.pipeline.registry import builtin
from jaxwrap.spaces import Box, Leaf, dtype_bounds
from jaxwrap.spaces.bounds import sum_dtype
from jaxwrap.spaces.fields import NUMBERS, Fields, resolve
from jaxwrap.spaces.images import images_among
from jaxwrap.stages.base import WrapperStage
from jaxwrap.stages.frames import FRAMES, INNER_DONE, MOST_FRAMES, play


@builtin
def frame_skip(
    skip: int, max_pool: bool | Fields = False, stop_when: Callable[[TimeStep], Any] | None = None
) -> WrapperStage:
    """Repeat each action `skip` times, or until the episode ends or `stop_when(step)`.

    Rewards are summed, and `info["num_env_frames"]` counts the frames, of nested skips too. A pure
    JAX env does not render the frames that nobody sees.

    Args:
        skip: Frames for each action.
        max_pool: Whether to take the maximum of the last two frames: of the images if there are
            any, and else of all numbers. Or the fields to take it of.
        stop_when: A pure function from one frame's step to a bool that stops the skip.

    >>> env = jw.pipe(jw.make("CartPole-v1"), jw.frame_skip(4))
    >>> step = env.step(key, env.reset(key)[0], 0)[1]
    >>> float(step.reward), int(step.info["num_env_frames"])
    (4.0, 4)
    """
    options.whole("skip", skip, most=MOST_FRAMES)
    return WrapperStage(lambda env, context: FrameSkip(env, context, skip, max_pool, stop_when))


class FrameSkip(Wrapper):
    def __init__(
        self,
        env: Env,
        context: StageContext,
        skip: int,
        max_pool: Fields,
        stop_when: Callable | None,
    ):
        require_single(env, "it steps the inner env")
        if INNER_DONE in env.spec.info:
            raise ValueError("it would skip past the end of an inner episode; put it before trials")
        super().__init__(env)
        self.own_key, self.skip = context.key, skip
        self.pooled, observation = [], env.spec.observation
        if max_pool:
            fields = None if max_pool is True else max_pool
            chosen = resolve(observation, fields, NUMBERS)
            images = images_among(chosen, "max_pool") if fields is None else []
            self.pooled = [field.position for field in images or chosen]
        self.stop_when = stop_when and context.once(lambda: _pinned(stop_when, env.spec))
        self.spec = with_frames(env.spec if stop_when else env.spec.with_repeats(skip), skip)

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        state, step = self.env.reset(key, params)
        return state, self.first_step(step)

    def first_step(self, step: TimeStep) -> TimeStep:
        info = step.info | {FRAMES: jnp.int32(0)}
        return step.replace(reward=blank_step(self.spec).reward, info=info)

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        keys = self.frame_keys(key)
        state, step, count = play(
            self.env,
            keys,
            state,
            lambda i: self.action_at(action, i),
            params,
            self._stop,
            self.pooled,
        )
        return state, step.replace(info=step.info | {FRAMES: count})

    def action_at(self, action: Action, index: jax.Array) -> Action:
        return action

    def frame_keys(self, key: chex.PRNGKey) -> chex.PRNGKey:
        return jax.random.split(self.own_key(key), self.skip).at[0].set(key)

    def _stop(self, index: Any, step: TimeStep) -> Any:
        return self.stop_when is not None and self.stop_when(step)


def _pinned(stop_when: Callable[[TimeStep], Any], spec: Spec) -> Pinned:
    pinned = Pinned(lambda step: options.one_flag("stop_when", stop_when(step)), "stop_when")
    jax.eval_shape(lambda: pinned(blank_step(spec)))
    pinned.seal()
    return pinned


def with_frames(spec: Spec, most: int) -> Spec:
    """The spec of a step that sums one to `most` frames."""

    def summed(leaf: Leaf) -> Box:
        dtype = sum_dtype(leaf.dtype)
        low, high = (bound.astype(np.float64) for bound in leaf.bounds)
        low, high = np.minimum(low, most * low), np.maximum(high, most * high)
        if leaf.is_continuous:
            whole = all(np.all(bound == np.round(bound)) for bound in leaf.bounds)
            slack = 0 if whole else most * float(jnp.finfo(dtype).eps)
            low, high = low * (1 - np.sign(low) * slack), high * (1 + np.sign(high) * slack)
        least, largest = dtype_bounds(dtype)
        return Box(
            np.where(low > least, low, -np.inf),
            np.where(high < largest, high, np.inf),
            leaf.shape,
            dtype,
        )

    info = spec.info | {FRAMES: Box(0, dtype=np.int32)}
    return spec.replace(reward=jax.tree.map(summed, spec.reward), info=info)
