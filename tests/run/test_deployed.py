import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.support import KEY, assert_same

ARM = jw.make("PlanarArm", camera=10)
START = ARM.reset(KEY)
RANDOM = [
    *(jw.add_noise(jw.tunable("noise", 1.0)), jw.random_flip(), jw.random_shift(2)),
    *(jw.sticky_action(1.0), jw.delay_action((1, 2)), jw.delay_observation(1)),
]


@jw.register
def hardened():
    return jw.chain(*RANDOM[1:])


@pytest.mark.parametrize("stages", [RANDOM, [hardened()]])
def test_what_only_hardens_training_is_gone(stages):
    robot, step = jw.deployed(jw.pipe(ARM, *stages, jw.random_crop(0.6))), START[1]
    memory, seen = robot.obs_fn(ARM.spec, KEY, None, step)
    central = step.observation["camera"][2:8, 2:8]
    assert_same(seen.observation, step.observation | {"camera": central})
    for action in map(ARM.sample_action, jax.random.split(KEY)):
        memory, played = robot.act_fn(ARM.spec, KEY, memory, action)
        assert_same(played, action)


def test_later_stages_compute_what_they_did_in_training():
    spec = jw.Spec(jw.Box(-1, 1), jw.Box())
    gain = jw.scale_observation(jw.tunable("gain", 1.0, 1, 4))
    stages = jw.add_noise(1, "uniform"), jw.rescale_observation(0, 1), gain
    robot = jw.deployed(stages, tuned={"gain": 2})
    assert robot.obs_fn(spec, KEY, None, jw.TimeStep(1.0))[1].observation == 0.75 / 2


def test_a_users_random_transform_must_say_what_it_becomes():
    def dropout(spec, key, memory, step):
        return memory, step.replace(reward=step.reward * jax.random.bernoulli(key))

    def halved(spec, key, memory, step):
        return memory, step.replace(reward=step.reward / 2)

    with pytest.raises(ValueError, match=r"draws at random.*deployed="):
        jw.deployed(jw.pipe(ARM, jw.Transform(obs_fn=dropout)))
    with pytest.raises(ValueError, match="draws at random"):
        jw.deployed([jw.Transform(obs_fn=dropout)]).obs_fn(ARM.spec, KEY, None, START[1])
    told = jw.deployed(jw.Transform(obs_fn=dropout, deployed=jw.Transform(obs_fn=halved)))
    assert jw.apply(told, ARM.spec, START[1].replace(reward=3.0)).reward == 1.5


def test_a_robot_that_plays_whole_chunks_sees_what_training_did():
    inside = jw.scale_action(0.5), jw.last_action(), jw.frame_stack(2, fields="last_action")
    outside = jw.relative_action("goal"), jw.frame_stack(2), jw.record_episodes()
    stages = *inside, jw.chunk_action(4, 3), *outside, jw.vectorize(1), jw.normalize_observation()
    env = jw.freeze(jw.pipe(ARM, *stages))
    statistics = jw.statistics(jw.pipe(ARM, *stages).reset(KEY)[0])
    statistics = jax.tree.map(lambda x: x + 1, statistics)
    state, step = env.reset(KEY, statistics=statistics)
    _, live = jw.rollout(env, None, KEY, state, step, 3)
    live = jax.tree.map(lambda x: np.asarray(x)[:, 0], live)
    arm, first = ARM.reset(jax.random.split(KEY, 1)[0])

    robot = jw.deployed(env, statistics)
    observe, act = (jax.jit(fn, static_argnums=0) for fn in (robot.obs_fn, robot.act_fn))
    memory, seen = observe(ARM.spec, KEY, None, first)
    for t in range(3):
        assert_same(seen.observation, jax.tree.map(lambda x, t=t: x[t], live.observation), 1e-5)
        memory, chunk = act(ARM.spec, KEY, memory, jax.tree.map(lambda x, t=t: x[t], live.action))
        assert chunk["torque"].shape == (4, 2)
        for index in range(3):
            arm, step = ARM.step(KEY, arm, jax.tree.map(lambda x, i=index: x[i], chunk))
            memory, seen = observe(ARM.spec, KEY, memory, step)
        assert_same(seen.info["episode_return"], live.info["episode_return"][t], 1e-5)


@pytest.mark.parametrize(
    ("convert", "stages", "message"),
    [
        (jw.deployed, [jw.relative_action("goal")], "relative_action.*after chunk_action"),
        (jw.deployed, [jw.ensemble_action(2)], "chunks of chunks"),
        (jw.deployed, [jw.frame_skip(2)], "steps the env"),
        (jw.as_transform, [], "use jw.deployed"),
    ],
)
def test_a_chunk_that_cannot_come_out_whole_is_refused(convert, stages, message):
    with pytest.raises(ValueError, match=message):
        convert([*stages, jw.chunk_action(2)]).spec_fn(ARM.spec)


def test_a_stateless_chunk_needs_no_memory():
    robot = jw.deployed([jw.scale_action(2), jw.chunk_action(2)])
    assert robot.act_fn(jw.Spec(jw.Box(), jw.Box()), KEY, None, jnp.ones(2))[1].tolist() == [2, 2]


STAGES = [jw.grayscale(), jw.chunk_action(2), jw.normalize_observation(fields="goal")]


@pytest.mark.parametrize("subject", [STAGES, STAGES[0], STAGES[1], jw.chain(*RANDOM), []])
def test_stages_with_no_env_come_back_from_a_config(subject):
    config = json.loads(json.dumps(jw.to_config(subject)))
    assert jw.from_config(config) == subject
    if subject is not STAGES:
        stages = subject if isinstance(subject, list) else [subject]
        assert jw.from_config(config, ARM) == jw.pipe(ARM, *stages)


def test_stages_with_no_env_have_the_pipelines_table():
    rows = jw.pipe(ARM, *STAGES[:2], jw.vectorize(1), STAGES[2]).table().rows
    first, *got = jw.describe(STAGES, ARM.spec).rows
    assert got == rows[1:] and first.parts == rows[0].parts
    assert str(jw.describe(STAGES)).splitlines() == list(map(repr, STAGES))
    assert str(jw.describe(jw.deployed(jw.add_noise(1)))) == "deployed(add_noise(1))"
    assert "grayscale()" in jw.describe(STAGES[0])._repr_html_()


def shown(key, params):
    return params, jax.random.uniform(key, (2,))


@jw.register
def shown_within(spread):
    return jw.randomize(lambda key, params: (params, spread * jnp.ones(2)), "observation/physics")


@pytest.mark.parametrize(
    ("draw", "last"),
    [
        (jw.randomize(shown, "observation/physics"), jw.frame_stack(2)),
        (shown_within(jw.tunable("spread", 1.0)), jw.chunk_action(2)),
    ],
)
def test_what_only_the_simulator_knows_is_left_out(draw, last):
    raw = jw.make("Pendulum-v1")
    env = jw.pipe(
        raw,
        *(draw, jw.copy_field("observation", "sensors"), jw.last_action()),
        jw.flatten_observation(fields=["sensors", "last_action"], into="state"),
        *(jw.flatten_observation(fields=["observation", "physics"], into="critic"), last),
    )
    _, seen = jw.deployed(env).obs_fn(raw.spec, KEY, None, raw.reset(KEY)[1])
    assert_same(seen.observation, {"state": env.reset(KEY)[1].observation["state"]})
    with pytest.raises(ValueError, match="only the simulator knows"):
        jw.as_transform(env)


@pytest.mark.parametrize(
    ("stage", "part"),
    [(jw.flatten_observation(), "whole observation"), (jw.relative_action("physics"), "action")],
)
def test_an_actor_that_needs_the_simulator_is_refused(stage, part):
    env = jw.pipe(ARM, jw.select("goal"), jw.randomize(shown, "observation/physics"), stage)
    with pytest.raises(ValueError, match=f"'physics', and the {part} is made from it"):
        jw.deployed(env)


def test_the_agents_spec_is_not_taken_for_the_envs():
    env = jw.pipe(jw.make("Pendulum-v1"), jw.rescale_action())
    for convert in jw.deployed, jw.as_transform:
        with pytest.raises(ValueError, match="spec is the agent's"):
            convert(env).act_fn(env.spec, KEY, None, [1.0])
    with pytest.raises(ValueError, match="spec is the agent's"):
        jw.apply(env, env.spec, jw.Trajectory(action=[[1.0]]), actions="env")


def test_stages_inside_a_wrapper_made_by_hand_are_not_dropped():
    with pytest.raises(ValueError, match=r"scale_action\(2\) is inside Wrapper"):
        jw.deployed(jw.pipe(jw.Wrapper(jw.pipe(ARM, jw.scale_action(2))), jw.last_action()))
