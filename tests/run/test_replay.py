import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.support import KEY, Script, assert_same

RAW = jw.pipe(jw.make("PlanarArm", camera=12), jw.time_limit(4), jw.vectorize(3))
SCALAR = jw.Spec(jw.Box(), jw.Box(-1, 1))


def record(*stages):
    env = jw.pipe(RAW, *stages)
    return jw.rollout(env, None, KEY, *env.reset(KEY), 10)[1]


def test_a_buffer_of_raw_frames_gives_the_stacks_that_the_agent_saw():
    stages = (
        jw.grayscale(),
        jw.resize(6, 6),
        jw.last_action(),
        jw.frame_stack(3),
        jw.record_episodes(),
    )
    raw, live = record(), record(*stages)
    assert_same(jw.apply(jw.chain(*stages), RAW.spec, raw), live, 1e-6)
    frames = jw.Trajectory(observation=raw.observation, action=raw.action, done=raw.done)
    assert_same(jw.apply(stages, RAW.spec, frames).observation, live.observation, 1e-6)
    swapped = jax.tree.map(lambda x: x.swapaxes(0, 1), (frames, live.observation))
    assert_same(jw.apply(stages, RAW.spec, swapped[0], time_axis=1).observation, swapped[1], 1e-6)


@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 4)])
def test_stateless_transforms_take_any_leading_dimensions(shape):
    x, clip = (
        np.full(shape, 3.0),
        jw.chain(jw.clip_observation(high=2), jw.clip_reward(high=1), jw.clip_action()),
    )
    assert_same(jw.apply(clip, SCALAR, x), x - 1)
    step = jw.apply(clip, SCALAR, jw.TimeStep(x, reward=x, final=x - 5))
    assert_same([step.observation, step.reward, step.final_observation], [x - 1, x - 2, x - 5])
    batch = jw.apply(clip, SCALAR, jw.Trajectory(observation=x, action=x, reward=x))
    assert_same(batch, jw.Trajectory(observation=x - 1, action=x - 2, reward=x - 2))


def test_flags_expand_on_a_replay_batch():
    spec, ended = SCALAR.replace(reward=jw.Box(shape=(2,))), np.array([True, False])
    batch = jw.Trajectory(reward=np.zeros((2, 2)), terminated=ended, truncated=ended & False)
    assert jw.apply(jw.expand_done(), spec, batch).info["done"].tolist() == [
        [True, True],
        [False, False],
    ]


def test_saved_statistics_normalise_at_sampling_time(key):
    stages = (
        jw.select("joints"),
        jw.normalize_observation(),
        jw.frame_stack(2),
        jw.normalize_reward(),
    )
    env = jw.pipe(RAW, *stages)
    saved = jw.statistics(jw.rollout(env, None, key, *env.reset(key), 5)[0][0])
    frozen = jw.freeze(env)
    _, live = jw.rollout(frozen, None, KEY, *frozen.reset(KEY, statistics=saved), 10)
    assert_same(jw.apply(jw.chain(*stages), RAW.spec, record(), statistics=saved), live, 1e-5)


@pytest.mark.parametrize(
    ("transform", "data", "message"),
    [
        (jw.frame_stack(), jw.TimeStep(np.zeros(3)), "needs steps in order"),
        (jw.frame_stack(), jw.Trajectory(observation=np.zeros(3)), r"needs \['done'\]"),
        (
            jw.last_action(),
            jw.Trajectory(observation=np.zeros(3), done=np.zeros(3)),
            r"needs \['action'\]",
        ),
        (jw.add_noise(1), np.zeros(3), "pass key="),
        (jw.normalize_observation(), np.zeros(3), "needs statistics="),
        (jw.frame_skip(2), np.zeros(3), "steps the env"),
        (jw.clip_reward(0), jw.TimeStep(np.zeros(3), np.zeros(2)), "'reward'.*shape"),
    ],
)
def test_what_is_missing_is_never_made_up(transform, data, message):
    with pytest.raises(ValueError, match=message):
        jw.apply(transform, SCALAR, data)


def test_an_observation_that_shows_the_last_reward_is_replayed(key):
    raw = jw.pipe(Script(end=3), jw.autoreset())
    show = jw.expand_as("reward", like="reward", into="observation/reward")
    replayed = jw.apply(show, raw.spec, jw.rollout(raw, None, key, *raw.reset(key), 5)[1])
    assert replayed.observation["reward"].tolist() == [0, 1, 2, 0, 1]


def test_noise_is_independent_across_steps(key):
    assert len(np.unique(jw.apply(jw.add_noise(1), SCALAR, jnp.zeros((3, 4)), key=key))) == 12
