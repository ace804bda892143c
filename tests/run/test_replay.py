import argparse
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.run.support import alive, compilations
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
    batch = jw.apply(
        clip, SCALAR, jw.Trajectory(observation=x, action=x, reward=x), actions="agent"
    )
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


@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_stage_runs_as_it_is_at_the_call_without_compiling_again(shape):
    config, x = (
        argparse.Namespace(gain=2.0, bias=np.zeros(shape)),
        jw.TimeStep(np.ones(2), np.ones(2)),
    )
    stages = [
        jw.map_reward(lambda r: jax.nn.relu(r[None] * config.gain + config.bias)[0]),
        jw.add_noise(1),
    ]
    assert jw.apply(stages, SCALAR, x, key=KEY).reward.tolist() == [2, 2]
    config.gain, config.bias[...] = 3.0, 1.0
    with compilations() as compiled:
        result = jw.apply(stages, SCALAR, x, key=KEY)
    assert result.reward.tolist() == [4, 4] and not compiled


def test_a_pipeline_replays_the_values_that_it_was_built_from():
    config, x = argparse.Namespace(), jw.TimeStep(np.ones(2), np.ones(2))
    stage, envs = jw.map_reward(lambda reward: reward * config.gain), []
    for config.gain in 2.0, 3.0:
        envs.append(jw.pipe(Script(), stage))
        assert jw.apply(envs[-1], SCALAR, x).reward[0] == config.gain
    assert jw.apply(envs[0], SCALAR, x).reward[0] == 2
    with pytest.raises(ValueError, match="no longer computes"):
        jw.apply(envs[0], SCALAR, jw.TimeStep(1.0, 1.0))


def test_equal_built_in_stages_share_their_code():
    jw.apply(jw.clip_observation(0, 1), SCALAR, np.ones(2))
    with compilations() as compiled:
        jw.apply(jw.clip_observation(0, 1), SCALAR, np.ones(2))
    assert not compiled


@pytest.mark.parametrize("holder", [lambda stage: stage, lambda stage: jw.pipe(Script(), stage)])
def test_discarded_stages_are_not_kept(holder):
    def once():
        table = jnp.ones(5)
        stage = jw.map_reward(lambda reward: (reward * table).sum())
        assert jw.apply(holder(stage), SCALAR, jw.TimeStep(1.0, 1.0)).reward == 5
        return weakref.ref(stage), weakref.ref(table)

    assert not alive(once())


WIDE = jw.Spec({"id": jw.Box(dtype="int64"), "time": jw.Box(), "x": jw.Box()}, jw.Box())
IDS, TIMES = np.array([2**33 + 5, 1]), np.array([1.7e9, 1.7e9 + 0.001])


@pytest.mark.parametrize(
    "stage",
    [
        jw.scale_observation(2, fields="x"),
        jw.delay_observation(1, fields="x"),
        jw.Transform(obs_fn=lambda spec, key, memory, step: (memory, step)),
    ],
)
def test_what_no_stage_touches_passes_as_it_came(stage):
    seen = {"id": IDS, "time": TIMES, "x": np.ones(2)}
    fields = {"action": TIMES, "reward": TIMES, "done": np.zeros(2, bool)}
    data = jw.Trajectory(seen, next_observation=seen, info={"id": IDS}, extras=IDS, **fields)
    result = jw.apply([stage, jw.rename({"id": "name"})], WIDE, data)
    assert result.observation["name"] is result.next_observation["name"] is IDS
    assert result.info["id"] is result.extras is IDS
    assert result.observation["time"] is result.action is result.reward is TIMES


def test_steps_lists_and_single_observations_pass_too():
    stage = jw.scale_observation(2, fields="x")
    step = jw.TimeStep({"id": IDS.tolist(), "time": TIMES, "x": [2, 4]}, TIMES, info={"id": IDS})
    result = jw.apply(stage, WIDE, step)
    assert_same(result.observation, {"id": IDS, "time": TIMES, "x": np.array([1, 2])})
    assert result.reward is TIMES and result.info["id"] is IDS
    assert jw.apply(stage, WIDE, {"id": 2**33 + 5, "time": 0, "x": 0})["id"] == 2**33 + 5


@pytest.mark.usefixtures("default_config")
@pytest.mark.parametrize(
    ("dtype", "value"), [("int32", 2**33 + 5), ("float32", 2**33 + 5), ("uint8", np.int32(257))]
)
def test_a_touched_integer_that_does_not_fit_is_refused(dtype, value):
    spec = jw.Spec({"id": jw.Box(dtype=dtype), "x": jw.Box()}, jw.Box())
    data = {"id": np.array([value]), "x": np.ones(1)}
    with pytest.raises(ValueError, match=f"id' holds {value}, which does not fit"):
        jw.apply(jw.flatten_observation(), spec, data)
    assert list(jw.apply(jw.select("x"), spec, data)) == ["x"]
    fitting = data | {"id": np.array([7])}
    assert jw.apply(jw.flatten_observation(), spec, fitting).tolist() == [[7, 1]]


TEAM, ENDS = SCALAR.replace(reward=jw.Box(shape=(2,))), np.array([True, False])


@pytest.mark.parametrize(
    "flags",
    [{"done": ENDS}, {"terminated": ENDS}, {"terminated": ENDS & False, "done": ENDS}],
)
def test_the_flags_that_were_recorded_expand(flags):
    info = jw.apply(jw.expand_done(), TEAM, jw.Trajectory(reward=np.zeros((2, 2)), **flags)).info
    assert_same(info, {name: np.stack([flag, flag], 1) for name, flag in flags.items()})


def test_with_no_flag_there_is_nothing_to_expand():
    with pytest.raises(ValueError, match=r"needs \['terminated', 'truncated'\]"):
        jw.apply(jw.expand_done(), TEAM, jw.Trajectory(reward=np.zeros((2, 2))))


def test_each_agents_own_flag_is_kept():
    own = np.eye(2, dtype=bool)
    data = jw.Trajectory(terminated=ENDS, truncated=ENDS, info={"done": own})
    info = jw.apply(jw.expand_done(), TEAM, data).info
    assert info["done"] is own and info["terminated"].tolist() == [[True, True], [False, False]]


def test_stages_replay_after_a_spec_with_facts(key):
    source = Script(lambda t: {"t": t * 1.0, "legal": jnp.arange(5) == t})
    source.spec = source.spec.replace(action_mask="legal", agents=("a",))
    raw = jw.pipe(source, jw.time_limit(3), jw.record_episodes(), jw.vectorize(2))
    stages = jw.delay_observation(1), jw.frame_stack(2), jw.clip_reward(0, 1)
    live = jw.pipe(raw, *stages)
    idle = jw.policy(lambda key, x: jnp.zeros(2, "int32"))
    recorded, seen = (jw.rollout(env, idle, key, *env.reset(key), 5)[1] for env in (raw, live))
    assert_same(jw.apply(stages, raw.spec, recorded), seen)
