"""The built-in environment: a two-link arm with nested spaces and a camera."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxwrap.core import options
from jaxwrap.core.env import Action, Env, Params, TimeStep
from jaxwrap.core.spec import Spec, StepLimit
from jaxwrap.envs.limits import episode_length
from jaxwrap.spaces import Box, Discrete

_MAX_SPEED = 4.0
_LINK = 0.5
_COLOURS = {
    "floor": (24, 28, 38),
    "goal": (240, 90, 70),
    "upper": (70, 140, 240),
    "fore": (120, 220, 200),
}


class ArmParams(struct.PyTreeNode):
    strength: float = 12.0
    damping: float = 2.0
    dt: float = 0.05
    max_steps_in_episode: int = 100


class ArmState(NamedTuple):
    position: jax.Array
    velocity: jax.Array
    goal: jax.Array
    time: jax.Array


class PlanarArm(Env):
    """Bring the tip of a two-link arm to a goal. The reward is minus their distance.

    The action is a `torque` for each joint, and a `brake` that doubles the damping.
    `camera` is the image's `(height, width)`, or `None` for no image.

    >>> sorted(jw.make("PlanarArm", camera=None).spec.observation)
    ['goal', 'joints']
    """

    def __init__(
        self, camera: int | tuple[int, int] | None = (64, 64), params: ArmParams | None = None
    ):
        self.default_params = params or ArmParams()
        joints = {
            "position": Box(-np.pi, np.pi, (2,)),
            "velocity": Box(-_MAX_SPEED, _MAX_SPEED, (2,)),
        }
        observation: dict = {"joints": joints, "goal": Box(-1, 1, (2,))}
        if camera is not None:
            height, width = np.broadcast_to(camera, 2).tolist()
            options.whole("the camera's height and width", min(height, width))
            observation["camera"] = Box(shape=(height, width, 3), dtype=np.uint8)
        self.spec = Spec(
            observation,
            {"torque": Box(-1, 1, (2,)), "brake": Discrete(2)},
            max_steps=episode_length(self.default_params.max_steps_in_episode),
            step_limit=StepLimit("max_steps_in_episode"),
        )

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[ArmState, TimeStep]:
        angles = jax.random.uniform(key, (2, 2), jnp.float32, -np.pi, np.pi)
        state = ArmState(angles[0], jnp.zeros(2, jnp.float32), _joints(angles[1])[1], jnp.int32(0))
        return state, TimeStep(self._observe(state))

    def step(
        self, key: chex.PRNGKey, state: ArmState, action: Action, params: Params = None
    ) -> tuple[ArmState, TimeStep]:
        params = params or self.default_params
        drag = params.damping * (1 + action["brake"]) * state.velocity
        velocity = state.velocity + params.dt * (params.strength * action["torque"] - drag)
        velocity = jnp.clip(velocity, -_MAX_SPEED, _MAX_SPEED)
        position = (state.position + params.dt * velocity + np.pi) % (2 * np.pi) - np.pi
        state = ArmState(position, velocity, state.goal, state.time + 1)
        reward = -jnp.linalg.norm(_joints(position)[1] - state.goal)
        truncated = state.time >= params.max_steps_in_episode
        return state, TimeStep(self._observe(state), reward, truncated=truncated)

    def render(self, state: ArmState, height: int = 256, width: int = 256) -> jax.Array:  # type: ignore[override]
        options.whole("height and width", min(height, width))
        options.whole("height and width", max(height, width), most=2**13)
        return _render_compiled(state, height, width)

    def _observe(self, state: ArmState) -> dict:
        joints = {"position": state.position, "velocity": state.velocity}
        observation = {"joints": joints, "goal": state.goal}
        if camera := self.spec.observation.get("camera"):
            observation["camera"] = _render(state, *camera.shape[:2])
        return observation


def _joints(angles: jax.Array) -> jax.Array:
    """Where the elbow and the tip are."""
    headings = jnp.stack([angles[0], angles[0] + angles[1]])
    upper, fore = _LINK * jnp.stack([jnp.cos(headings), jnp.sin(headings)], axis=1)
    return jnp.stack([upper, upper + fore])


def _render(state: ArmState, height: int, width: int) -> jax.Array:
    pixel = 2.3 / min(height, width)
    x = ((np.arange(width) - (width - 1) / 2) * pixel).astype(np.float32)[None, :]
    y = (((height - 1) / 2 - np.arange(height)) * pixel).astype(np.float32)[:, None]

    def near(start: jax.Array, end: jax.Array, radius: float) -> jax.Array:
        dx, dy, (run, rise) = x - start[0], y - start[1], end - start
        along = jnp.clip((dx * run + dy * rise) / _LINK**2, 0, 1)
        return (dx - along * run) ** 2 + (dy - along * rise) ** 2 < radius**2

    elbow, tip = _joints(state.position)
    shapes = {
        "goal": near(state.goal, state.goal, 0.11),
        "upper": near(jnp.zeros_like(elbow), elbow, 0.07),
        "fore": near(elbow, tip, 0.055),
    }
    image: Any = np.array([[_COLOURS["floor"]]], np.uint8)
    for name, covered in shapes.items():
        image = jnp.where(covered[..., None], np.array([[_COLOURS[name]]], np.uint8), image)
    return image


_render_compiled = jax.jit(_render, static_argnums=(1, 2))
