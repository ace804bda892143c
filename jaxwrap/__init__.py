"""Fast, exact environment transforms and batched rollouts for reinforcement learning in JAX."""

from jaxwrap import spaces, tree
from jaxwrap.adapters.gymnax import from_gymnax
from jaxwrap.adapters.registry import make
from jaxwrap.batch.autoreset import autoreset
from jaxwrap.batch.normalize import freeze, normalize_observation, normalize_reward, statistics
from jaxwrap.batch.rollout import Trajectory, episode_stats, policy, rollout
from jaxwrap.batch.vectorize import vectorize
from jaxwrap.core.env import Env, Spec, TimeStep, Wrapper
from jaxwrap.core.leafwise import map_action, map_observation, map_reward
from jaxwrap.core.pipe import pipe
from jaxwrap.core.pipeline import Pipeline
from jaxwrap.core.recipe import register
from jaxwrap.core.transform import Transform, chain
from jaxwrap.display import describe
from jaxwrap.spaces import Box, Discrete
from jaxwrap.transforms.clip import clip_action, clip_observation, clip_reward
from jaxwrap.transforms.episode import non_episodic, record_episodes, terminate_when, time_limit
from jaxwrap.transforms.history import (
    delay_action,
    delay_observation,
    frame_stack,
    last_action,
    sticky_action,
    time_aware,
)
from jaxwrap.transforms.layout import (
    copy_field,
    flatten_action,
    flatten_keys,
    flatten_observation,
    rename,
    select,
)
from jaxwrap.transforms.scale import (
    cast_observation,
    rescale_action,
    rescale_observation,
    scale_action,
    scale_observation,
    standardize_observation,
)

__all__ = [
    "Box",
    "Discrete",
    "Env",
    "Pipeline",
    "Spec",
    "TimeStep",
    "Trajectory",
    "Transform",
    "Wrapper",
    "autoreset",
    "cast_observation",
    "chain",
    "clip_action",
    "clip_observation",
    "clip_reward",
    "copy_field",
    "delay_action",
    "delay_observation",
    "describe",
    "episode_stats",
    "flatten_action",
    "flatten_keys",
    "flatten_observation",
    "frame_stack",
    "freeze",
    "from_gymnax",
    "last_action",
    "make",
    "map_action",
    "map_observation",
    "map_reward",
    "non_episodic",
    "normalize_observation",
    "normalize_reward",
    "pipe",
    "policy",
    "record_episodes",
    "register",
    "rename",
    "rescale_action",
    "rescale_observation",
    "rollout",
    "scale_action",
    "scale_observation",
    "select",
    "spaces",
    "standardize_observation",
    "statistics",
    "sticky_action",
    "terminate_when",
    "time_aware",
    "time_limit",
    "tree",
    "vectorize",
]
