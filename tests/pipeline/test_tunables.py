import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import serialization

import jaxwrap as jw
from tests.support import KEY, Drift, Script, assert_same

ARM = jw.make("PlanarArm", camera=8, params={"max_steps_in_episode": 4})


@jw.register
def scaled_starts(scale):
    return jw.randomize(lambda key, params: params.replace(strength=scale * 10))


@jw.register
def composed(limit):
    clip = jw.clip_observation(-limit, limit, fields="goal")
    return jw.chain(jw.add_noise(limit / 2, fields="goal"), clip, jw.frame_stack(2))


@jw.register
def bonus_wrapper(amount):
    class Bonus(jw.Wrapper):
        def step(self, key, state, action, params=None):
            state, step = self.env.step(key, state, action, params)
            return state, step.replace(reward=step.reward + amount)

    return Bonus


@jw.register
def piped(std):
    return lambda env: jw.pipe(env, jw.add_noise(std), jw.sticky_action(std))


BATCH = jw.vectorize(3)
FREE, RANGED = jw.tunable("x", 0.5), jw.tunable("x", 0.5, 0.25, 1.0)
OPTIONS = {
    "add_noise": (FREE, lambda x: [jw.add_noise(x), jw.Wrapper, BATCH]),
    "sticky and flip": (FREE, lambda x: [BATCH, jw.sticky_action(x), jw.random_flip(x, 0)]),
    "clips": (RANGED, lambda x: [jw.clip_observation(0, x), jw.clip_action(high=x), BATCH]),
    "clip_reward": (RANGED, lambda x: [BATCH, jw.normalize_reward(), jw.clip_reward(high=x)]),
    "scales": (RANGED, lambda x: [jw.scale_observation({"goal[0]": x}), BATCH]),
    "scale_action": (RANGED, lambda x: [jw.scale_action(x), BATCH]),
    "standardize": (RANGED, lambda x: [jw.standardize_observation(x, x), BATCH]),
    "rescales": (RANGED, lambda x: [jw.rescale_observation(0, x), jw.rescale_action(0, x), BATCH]),
    "normalisers": (RANGED, lambda x: [BATCH, jw.normalize_observation(x), jw.normalize_reward(x)]),
    "own randomize": (FREE, lambda x: [scaled_starts(x), jw.trials(2), BATCH]),
    "own chain": (RANGED, lambda x: [composed(x), BATCH]),
    "own wrapper": (FREE, lambda x: [bonus_wrapper(x), BATCH]),
    "own pipe": (FREE, lambda x: [piped(x), BATCH]),
}


def run(env, steps=6, **options):
    def policy(key, observation):
        torque = jax.random.uniform(key, (3, 2), "float32", 0.05, 0.2)
        return {"torque": torque, "brake": jnp.zeros(3, "int32")}

    return jw.rollout(env, jw.policy(policy), KEY, *env.reset(KEY, **options), steps)[1]


@pytest.mark.parametrize("name", OPTIONS)
def test_a_swept_run_equals_the_runs_built_one_by_one(name):
    option, stages = OPTIONS[name]
    env, values = jw.pipe(ARM, *stages(option)), [0.25, 0.9]
    swept = jax.jit(jax.vmap(lambda x: run(env, tuned={"x": x})))(jnp.array(values))
    singly = [run(jw.pipe(ARM, *stages(value))) for value in values]
    assert_same(swept, jax.tree.map(lambda *xs: jnp.stack(xs), *singly), 1e-4)
    shown = swept.next_observation, swept.reward
    jw.spaces.validate(jw.spaces.batch((env.spec.observation, env.spec.reward), 2, 6, 3), shown)


def test_tune_changes_a_running_env_without_compiling_and_outlives_episodes():
    env = jw.pipe(Script(), jw.time_limit(jw.tunable("steps", 3)), jw.vectorize(2))
    traces = []

    @jax.jit
    def ends(state, step):
        traces.append(1)
        return jw.rollout(env, None, KEY, state, step, 6)[1].done[:, 0].sum()

    state, step = env.reset(jax.random.PRNGKey(0))
    assert [ends(jw.tune(state, steps=n), step) for n in (1, np.int64(2), 6.0)] == [6, 3, 1]
    assert ends(state, step) == 2 and len(traces) == 1
    assert ends(jax.jit(lambda n: jw.tune(state, steps=n))(2), step) == 3


def test_the_spec_holds_for_the_whole_range():
    def spec(stage):
        return jw.pipe(jw.make("Pendulum-v1"), stage).spec

    assert spec(jw.clip_reward(-1, RANGED)).reward == jw.Box(-1, 1)
    assert spec(jw.scale_action(jw.tunable("x", 2.0, 1, 4))).action == jw.Box(-0.5, 0.5, (1,))
    assert not spec(jw.add_noise(jw.tunable("x", 0.0))).observation.is_bounded
    assert spec(jw.time_limit(jw.tunable("x", 5))).max_steps == 200
    assert spec(jw.time_limit(jw.tunable("x", 5, high=50))).max_steps == 50


def test_configs_checkpoints_tables_and_freezing():
    gamma = jw.tunable("gamma", 0.9)
    stages = jw.chain(jw.clip_reward(-2, RANGED), jw.add_noise(jw.tunable("std", [0.0, 1, 2])))
    env = jw.pipe(jw.make("Pendulum-v1"), stages, BATCH, jw.normalize_reward(gamma))
    for each in env, jw.freeze(env), jw.checked(env):
        assert jw.from_config(json.loads(json.dumps(jw.to_config(each)))) == each
    assert "clip_reward(-2, tunable('x', 0.5, low=0.25, high=1.0))" in repr(env)

    state, _ = env.reset(KEY, tuned={"gamma": 0.5})
    restored = serialization.from_bytes(env.reset(KEY)[0], serialization.to_bytes(state))
    assert_same(restored, state)
    later, _ = jw.freeze(env).step(KEY, restored, env.sample_action(KEY))
    assert_same(jw.statistics(later), jw.statistics(state))


def test_recorded_data_takes_the_default_or_a_tuned_value():
    clip, spec = jw.clip_observation(high=RANGED), jw.Spec(jw.Box(), jw.Box())
    assert jw.apply(clip, spec, np.ones(2)).tolist() == [0.5, 0.5]
    for stages in clip, jw.pipe(Script(), clip):
        for value in 0.25, 0.75:
            assert jw.apply(stages, spec, np.ones(1), tuned={"x": value}).tolist() == [value]


def test_a_traced_value_out_of_range_is_reported_by_checked():
    env = jw.checked(jw.pipe(Drift(), jw.clip_reward(high=RANGED), BATCH))
    state, _ = env.reset(KEY)
    jw.raise_if_invalid(state)
    state, _ = jax.jit(lambda x: env.step(KEY, jw.tune(state, x=x), jnp.zeros(3)))(2.0)
    with pytest.raises(ValueError, match=r"tunable\('x'.* was tuned outside its range.* step 1"):
        jw.raise_if_invalid(state)


def test_a_pipeline_inside_a_users_stage_keeps_its_tuned_values():
    limit = jw.time_limit(jw.tunable("steps", 5))
    env = jw.pipe(Script(), lambda env: jw.Wrapper(jw.pipe(env, limit)), jw.vectorize(2))
    state, step = env.reset(KEY)
    assert jw.rollout(env, None, KEY, jw.tune(state, steps=1), step, 3)[1].done.all()


def test_a_factory_that_reads_a_changed_value_is_refused():
    config = {"gain": 1.0}

    @jw.register
    def gained(x):
        return jw.map_reward(lambda reward: config["gain"] * x * reward)

    env = jw.pipe(Drift(), gained(FREE))
    config["gain"] = 2.0
    with pytest.raises(ValueError, match="no longer computes"):
        env.reset(KEY)


NOISY = jw.pipe(Drift(), jw.add_noise(RANGED), jw.time_limit(jw.tunable("n", 3)))
MISTAKES = {
    r"rescale_action.*a tunable moves": lambda: jw.pipe(
        Drift(), jw.scale_action(RANGED), jw.rescale_action()
    ),
    r"rescale_observation.*bounds of moved.*a tunable moves": lambda: jw.pipe(
        ARM,
        jw.scale_observation(RANGED, fields="goal"),
        jw.rename({"goal": "moved"}),
        BATCH,
        jw.rescale_observation(0, 1),
    ),
    r"tunable\(.*is inside Wrapper\(env\).*jw.pipe\(env, Wrapper\)": lambda: jw.pipe(
        jw.Wrapper(NOISY)
    ),
    r"runs from 1 to inf": lambda: jw.tune(NOISY.reset(KEY)[0], n=-1),
    r"holds zero": lambda: jw.scale_observation(jw.tunable("x", 1.0, -1, 2)),
    r"give 'x' low= and high=": lambda: jw.pipe(Drift(), jw.clip_reward(high=FREE)),
    r"normalize_reward.*low= and high=": lambda: jw.pipe(
        Drift(), BATCH, jw.normalize_reward(clip=FREE)
    ),
    r"frame_stack.*sets a shape": lambda: jw.pipe(
        Drift(), jw.frame_stack(jw.tunable("n", 2, 1, 4))
    ),
    r"frame_skip.*sets a shape": lambda: jw.pipe(Drift(), jw.frame_skip(jw.tunable("n", 2))),
    r"random_crop.*sets a shape": lambda: jw.pipe(ARM, jw.random_crop(RANGED)),
    r"2.0 is outside the range": lambda: NOISY.reset(KEY, tuned={"x": 2.0}),
    r"tune: nan is outside": lambda: jw.tune(NOISY.reset(KEY)[0], x=np.nan),
    r"no tunable 'y', only \['n', 'x'\]": lambda: NOISY.reset(KEY, tuned={"y": 1}),
    r"holds whole numbers": lambda: NOISY.reset(KEY, tuned={"n": 2.5}),
    r"to sweep it, vmap": lambda: NOISY.reset(KEY, tuned={"x": [0.3, 0.4]}),
    r"give them different names": lambda: jw.pipe(NOISY, jw.sticky_action(FREE)),
    r"jw.tunable\('x', default\) in its place": lambda: jax.jit(jw.add_noise)(0.1),
    r"is no number": lambda: jw.pipe(Drift(), jw.map_reward(lambda reward: FREE * reward)),
    r"For an env's numbers use params": lambda: jw.make("Pendulum-v1", params={"g": FREE}),
    r"the name comes first": lambda: jw.tunable(0.1, "noise"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_gets_the_remedy(message):
    with pytest.raises((ValueError, TypeError), match=message):
        MISTAKES[message]()


def test_bounds_that_no_tunable_moves_can_be_rescaled():
    stages = (
        jw.scale_observation(RANGED, fields="goal"),
        jw.rescale_observation(0, 1, fields="joints"),
    )
    assert jw.pipe(ARM, *stages).spec.observation["joints"]["position"] == jw.Box(0, 1, (2,))
