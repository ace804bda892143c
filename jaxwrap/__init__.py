"""Fast, exact environment transforms and batched rollouts for reinforcement learning in JAX."""

from jaxwrap import spaces, tree
from jaxwrap.checks.checked import checked, raise_if_invalid
from jaxwrap.checks.conformance import check
from jaxwrap.clients.export import to_brax, to_gymnasium, to_gymnax, wrap_gymnasium
from jaxwrap.core.env import Env, TimeStep
from jaxwrap.core.per_env import per_env
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.tunable import tunable
from jaxwrap.core.wrapper import Wrapper
from jaxwrap.pipeline.config import from_config, to_config
from jaxwrap.pipeline.describe import describe
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.registry import register
from jaxwrap.pipeline.tuning import tune, tuned_values
from jaxwrap.plot.plots import plot_stages, plot_trajectory
from jaxwrap.plot.video import gif
from jaxwrap.run.evaluation import evaluate
from jaxwrap.run.offline import as_transform, deployed
from jaxwrap.run.policies import policy
from jaxwrap.run.rendering import render
from jaxwrap.run.replay import apply
from jaxwrap.run.rollout import rollout
from jaxwrap.run.summary import summarize
from jaxwrap.run.trajectory import Trajectory, episode_stats
from jaxwrap.spaces import Box, Discrete
from jaxwrap.stages.atari import atari_preprocessing
from jaxwrap.stages.autoreset import autoreset
from jaxwrap.stages.chunks import chunk_action
from jaxwrap.stages.lives import episodic_life
from jaxwrap.stages.noop import noop_reset
from jaxwrap.stages.normalize import freeze, normalize_observation, normalize_reward
from jaxwrap.stages.normalized import statistics
from jaxwrap.stages.randomize import randomize
from jaxwrap.stages.skip import frame_skip
from jaxwrap.stages.trials import trials
from jaxwrap.stages.vectorize import vectorize
from jaxwrap.suites.brax import from_brax
from jaxwrap.suites.craftax import from_craftax
from jaxwrap.suites.gymnasium_spaces import from_gymnasium_space, to_gymnasium_space
from jaxwrap.suites.gymnax import from_gymnax
from jaxwrap.suites.jaxmarl import from_jaxmarl
from jaxwrap.suites.jumanji import from_jumanji
from jaxwrap.suites.navix import from_navix
from jaxwrap.suites.pgx import from_pgx
from jaxwrap.suites.playground import from_playground
from jaxwrap.suites.registry import make
from jaxwrap.suites.simulators.gymnasium import from_gymnasium
from jaxwrap.suites.xminigrid import from_xminigrid
from jaxwrap.transforms.agents import stack_agents
from jaxwrap.transforms.augment import random_crop, random_flip
from jaxwrap.transforms.chain import chain
from jaxwrap.transforms.clip import clip_action, clip_observation, clip_reward
from jaxwrap.transforms.delay import delay_action, delay_observation
from jaxwrap.transforms.discretize import discretize_action
from jaxwrap.transforms.ensemble import ensemble_action
from jaxwrap.transforms.episode import non_episodic, record_episodes, terminate_when, time_limit
from jaxwrap.transforms.expand import expand_as, expand_done
from jaxwrap.transforms.functions import map_action, map_observation, map_reward
from jaxwrap.transforms.history import frame_stack, last_action, sticky_action, time_aware
from jaxwrap.transforms.image import channels_first, crop, grayscale, resize
from jaxwrap.transforms.layout import (
    copy_field,
    flatten_action,
    flatten_keys,
    flatten_observation,
    rename,
    select,
)
from jaxwrap.transforms.noise import add_noise
from jaxwrap.transforms.relative import relative_action
from jaxwrap.transforms.rescale import cast_observation, rescale_action, rescale_observation
from jaxwrap.transforms.scale import (
    scale_action,
    scale_observation,
    standardize_action,
    standardize_observation,
)
from jaxwrap.transforms.shift import random_shift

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
    "add_noise",
    "apply",
    "as_transform",
    "atari_preprocessing",
    "autoreset",
    "cast_observation",
    "chain",
    "channels_first",
    "check",
    "checked",
    "chunk_action",
    "clip_action",
    "clip_observation",
    "clip_reward",
    "copy_field",
    "crop",
    "delay_action",
    "delay_observation",
    "deployed",
    "describe",
    "discretize_action",
    "ensemble_action",
    "episode_stats",
    "episodic_life",
    "evaluate",
    "expand_as",
    "expand_done",
    "flatten_action",
    "flatten_keys",
    "flatten_observation",
    "frame_skip",
    "frame_stack",
    "freeze",
    "from_brax",
    "from_config",
    "from_craftax",
    "from_gymnasium",
    "from_gymnasium_space",
    "from_gymnax",
    "from_jaxmarl",
    "from_jumanji",
    "from_navix",
    "from_pgx",
    "from_playground",
    "from_xminigrid",
    "gif",
    "grayscale",
    "last_action",
    "make",
    "map_action",
    "map_observation",
    "map_reward",
    "non_episodic",
    "noop_reset",
    "normalize_observation",
    "normalize_reward",
    "per_env",
    "pipe",
    "plot_stages",
    "plot_trajectory",
    "policy",
    "raise_if_invalid",
    "random_crop",
    "random_flip",
    "random_shift",
    "randomize",
    "record_episodes",
    "register",
    "relative_action",
    "rename",
    "render",
    "rescale_action",
    "rescale_observation",
    "resize",
    "rollout",
    "scale_action",
    "scale_observation",
    "select",
    "spaces",
    "stack_agents",
    "standardize_action",
    "standardize_observation",
    "statistics",
    "sticky_action",
    "summarize",
    "terminate_when",
    "time_aware",
    "time_limit",
    "to_brax",
    "to_config",
    "to_gymnasium",
    "to_gymnasium_space",
    "to_gymnax",
    "tree",
    "trials",
    "tunable",
    "tune",
    "tuned_values",
    "vectorize",
    "wrap_gymnasium",
]
