"""Every stage lowers for accelerators, with no call back to the host."""

import re

import jax
import pytest

import jaxwrap as jw
from jaxwrap._compiler import lanes
from jaxwrap.pipeline.registry import FACTORIES
from tests.support import Team

ARM = jw.make("PlanarArm", camera=16)
STAGES = [
    *(
        jw.chunk_action(1),
        jw.map_action(lambda a: jax.tree.map(lambda x: x[None], a), ARM.spec.action),
    ),
    *(jw.randomize(lambda key, params: params), jw.noop_reset(2), jw.frame_skip(2, True)),
    *(jw.atari_preprocessing(2, 0, 12, grayscale=False), jw.trials(2)),
    *(jw.non_episodic(), jw.time_limit(9)),
    *(jw.terminate_when(lambda step: step.reward > 0), jw.record_episodes(), jw.expand_done()),
    *(jw.random_crop(), jw.random_flip(), jw.crop(0, 0, 8, 8), jw.grayscale(), jw.resize(5, 5)),
    *(jw.channels_first(), jw.copy_field("goal", "a"), jw.rename({"a": "b"}), jw.add_noise(0.1)),
    *(
        jw.expand_as("reward", "observation/b", "info/r"),
        jw.scale_observation(3, fields="joints"),
        jw.clip_observation(-9, 9),
    ),
    *(
        jw.rescale_observation(0, 1),
        jw.standardize_observation(1, 2),
        jw.cast_observation("float32"),
    ),
    *(
        jw.random_shift(1, fields="camera"),
        jw.relative_action("goal"),
        jw.standardize_action(1, 2),
        jw.scale_action(3),
        jw.clip_action(),
        jw.rescale_action(),
        jw.ensemble_action(2),
        jw.discretize_action(3),
        jw.flatten_action(),
    ),
    *(
        jw.sticky_action(0.1),
        jw.delay_action(1),
        jw.last_action(),
        jw.time_aware(),
        jw.delay_observation(1),
    ),
    *(
        jw.select(["b", "camera", "time"]),
        jw.flatten_keys(),
        jw.flatten_observation(),
        jw.clip_reward(-1, 1),
    ),
    *(
        jw.map_observation(abs),
        jw.map_reward(abs),
        jw.map_action(lambda a: [a] * 3, jw.Discrete(2)),
    ),
    *(
        jw.autoreset(),
        jw.vectorize(64),
        jw.normalize_observation(),
        jw.normalize_reward(),
        jw.frame_stack(2),
    ),
]


def test_the_list_has_every_stage():
    public = {name for name in FACTORIES if name in jw.__all__} - {
        "make",
        "chain",
        "stack_agents",
        "episodic_life",
    }
    assert {stage.recipe.name for stage in STAGES} == public


@pytest.mark.parametrize(
    ("stages", "least_work"), [(STAGES, float("inf")), ([jw.vectorize(65)], 0)]
)
def test_lowering_for_cuda_and_tpu(stages, least_work, key, monkeypatch):
    monkeypatch.setattr(lanes, "ACCELERATOR", lanes.Tuning(least_work, 1e6))
    env = jw.pipe(ARM, *stages)
    run = jax.jit(lambda key: jw.rollout(env, None, key, *env.reset(key), 2))
    text = jax.export.export(run, platforms=["cuda", "tpu"])(key).mlir_module()
    assert "callback" not in text and "xla_cpu" not in text
    assert ("popcnt" in text) == (least_work == 0)


def test_agents_lives_tunables_and_evaluation_lower_too(key):
    stages = jw.stack_agents(), jw.episodic_life(), jw.add_noise(jw.tunable("noise", 0.1))
    env = jw.pipe(Team(), *stages, jw.vectorize(4))
    run = jax.jit(lambda key: jw.evaluate(env, None, key))
    assert "callback" not in jax.export.export(run, platforms=["cuda", "tpu"])(key).mlir_module()


@pytest.mark.parametrize(("num_steps", "block"), [(16, 4), (25, 5), (17, 1), (8, 1)])
def test_an_accelerator_runs_short_steps_in_blocks(num_steps, block, key):
    env = jw.pipe(jw.make("CartPole-v1"), jw.vectorize(4))
    traced = jax.make_jaxpr(lambda: jw.rollout(env, None, key, *env.reset(key), num_steps))()
    assert max(map(int, re.findall(r"unroll=(\d)", str(traced)))) == block
