"""Pictures of an env's states."""

import math
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwrap.core.env import Env, State
from jaxwrap.core.errors import blame
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.state import PipelineState
from jaxwrap.run.trajectory import Trajectory
from jaxwrap.spaces.sampling import is_key
from jaxwrap.tree import named_leaves

MOST_BYTES = 2**32
"""Of the frames of one call."""


def render(env: Env, states: State, **options: Any) -> np.ndarray:
    """RGB frames as uint8, with the leading axes of `states`, by the suite's own renderer.

    Args:
        env: An env or a pipeline. Your own env defines `render(self, state)`.
        states: The innermost env's, as from `rollout(..., keep="state")` or `env.unwrap`: one, a
            list, or a stack with any leading axes. A trajectory or a pipeline's state will do too.
        options: The renderer's own, such as `height`, `width` and `camera` for MuJoCo.

    >>> env = jw.make("PlanarArm", camera=None)
    >>> _, trajectory = jw.rollout(env, None, key, *env.reset(key), 5, keep="state")
    >>> jw.render(env, trajectory.state, height=48, width=64).shape
    (5, 48, 64, 3)
    """
    with blame("render"):
        env = pipe(env)
        if not env.can_render:
            env.renderer.render(states, **options)  # which says what it lacks
        stack, shape = _as_stack(env, states)

        def draw(indices: Iterable[tuple]) -> np.ndarray:
            each = [jax.device_put(jax.tree.map(itemgetter(at), stack)) for at in indices]
            return np.stack(list(map(_rgb, env.renderer.render_all(each, **options))))

        frames, count = draw([(0,) * len(shape)]), math.prod(shape)
        if (size := frames.nbytes * count) > MOST_BYTES:
            raise ValueError(
                f"{count:,} frames would take {size / 2**30:,.1f} GiB; pick one env and fewer "
                "steps, as with jax.tree.map(lambda x: x[::2, 0], states)"
            )
        frames = draw(np.ndindex(shape)) if count > 1 else frames
        return frames.reshape(shape + frames.shape[1:])


def _as_stack(env: Pipeline, states: State) -> tuple[State, tuple[int, ...]]:
    """Innermost states as one tree on the host, and its leading shape."""
    if isinstance(states, Trajectory):
        states = states.state
    if states is None:
        raise ValueError('there are no states; add "state" to rollout\'s keep')
    bare = env.innermost
    one = jax.eval_shape(bare.unwrap, bare.types.state)
    usual = {path: x.shape[len(bare.batch_shape) :] for path, x in named_leaves(one)}

    def innermost(state: State) -> State:
        return env.unwrap(state) if isinstance(state, PipelineState) else state

    states = innermost(states)
    if (
        type(states) in (list, tuple)
        and states
        and dict(named_leaves(states)).keys() != usual.keys()
    ):
        states = jax.tree.map(_stacked, *map(innermost, states))
    shape = _leading_shape(usual, {path: np.shape(x) for path, x in named_leaves(states)})
    if shape is None:
        raise ValueError(
            f"these are not states of {env.name}; take them from env.unwrap(state), or from "
            'rollout(..., keep="state")'
        )
    if not math.prod(shape):
        raise ValueError("there are no states; pass at least one")
    return jax.tree.map(lambda x: x if is_key(x) else np.asarray(x), states), shape


def _stacked(*leaves: Any) -> Any:
    return jnp.stack(leaves) if is_key(leaves[0]) else np.stack(leaves)


def _leading_shape(usual: dict, found: dict) -> tuple[int, ...] | None:
    if found.keys() != usual.keys():
        return None
    leading = {found[path][: len(found[path]) - len(shape)] for path, shape in usual.items()}
    shape = leading.pop() if leading else ()
    return shape if all(found[path] == shape + usual[path] for path in usual) else None


def _rgb(frame: Any) -> np.ndarray:
    frame = np.asarray(frame)
    if frame.dtype != np.uint8 or frame.ndim < 2 or frame.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(
            "an env's render must return one uint8 image of shape (height, width, 3), not "
            f"{frame.dtype}{list(frame.shape)}"
        )
    return np.broadcast_to(np.atleast_3d(frame)[..., :3], (*frame.shape[:2], 3))
