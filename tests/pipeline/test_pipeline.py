import copy
import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.support import Drift, Script, assert_same, column, play


def opening_example(size=4):
    return jw.pipe(
        jw.make("Pendulum-v1"),
        jw.rescale_action(-1, 1),
        jw.frame_stack(size),
        jw.flatten_observation(),
        jw.record_episodes(),
        jw.vectorize(8),
        jw.normalize_observation(),
    )


def types(tree):
    return jax.tree.map(jax.typeof, tree)


def test_pipelines_built_alike_are_one_value_and_compile_once(key):
    env, traces = opening_example(), []
    run = jax.jit(lambda env: (traces.append(1), env.reset(key)), static_argnums=0)
    for other in env, opening_example(), copy.deepcopy(env), pickle.loads(pickle.dumps(env)):
        assert other == env and hash(other) == hash(env)
        run(other)
    assert len(traces) == 1
    assert env != opening_example(3)
    with pytest.raises(AttributeError, match="immutable"):
        env.spec = None


def test_a_config_that_holds_a_pipeline_becomes_a_dict():
    config = dataclasses.make_dataclass("Config", ["env", "seed"])
    env = jw.pipe(Drift(), jw.randomize(lambda key, p: p), jw.Wrapper, jw.map_reward(abs))
    assert dataclasses.asdict(config(env, 3))["seed"] == 3


def test_an_env_that_was_changed_is_not_served_from_the_cache(key):
    env = Script(end=1)
    assert play(jw.pipe(env), 1)[1].terminated
    env.end = 2
    assert not play(jw.pipe(env), 1)[1].terminated


def test_editing_an_argument_afterwards_changes_nothing():
    scales = {"[0]": np.array(2.0)}
    stage = jw.scale_observation(scales)
    scales["[0]"] *= 4
    assert jw.pipe(jw.make("Pendulum-v1"), stage).spec.observation.high[0] == 0.5


def test_reset_and_step_return_the_same_strong_types(key):
    env = opening_example()
    start = env.reset(key)
    assert types(start) == types(env.step(key, start[0], env.sample_action(key)))
    assert not any(x.weak_type or x.size == 0 for x in jax.tree.leaves(start))
    assert start[1].info["discount"].tolist() == [0] * 8
    assert set(env.spec.info) == {"discount", "episode_length", "episode_return"}


class Sloppy(jw.Env):
    spec = jw.Spec(jw.Box(), jw.Discrete(2))

    def reset(self, key, params=None):
        return {"n": jnp.int32(0), "x": 0, "ok": True}, jw.TimeStep(0, info={"seed": 1})

    def step(self, key, state, action, params=None):
        state = {"n": state["n"] + jnp.ones((), int), "x": state["x"] + 0.5, "ok": False}
        return state, jw.TimeStep(state["x"], 1, state["n"] // 3)


@pytest.mark.parametrize("x64", [False, True])
def test_python_scalars_and_widening_counters_settle(key, x64):
    with jax.enable_x64(x64):
        env, traces = jw.pipe(Sloppy(), jw.autoreset()), []
        step = jax.jit(lambda state: (traces.append(1), env.step(key, state, 0)[0])[1])
        state = step(step(step(env.reset(key)[0])))
        assert len(traces) == 1 and env.unwrap(state)["n"].dtype == jnp.ones((), int).dtype
        _, trajectory = jw.rollout(env, None, key, *env.reset(key), 4)
        assert trajectory.next_observation.tolist() == [0.5, 1, 1.5, 0.5]


def test_input_as_users_give_it(key):
    env = jw.pipe(jw.make("PlanarArm", camera=None), jw.vectorize(2))
    state, _ = env.reset(key)
    assert_same(env.reset(jax.random.PRNGKey(0))[0], state)
    clean = {"torque": jnp.ones((2, 2), "float32"), "brake": jnp.array([0, 1], "int32")}
    expected = env.step(key, state, clean)
    for action in (
        {"torque": [[1, 1], [1, 1]], "brake": [False, True]},
        {"torque": np.ones((2, 2)), "brake": np.arange(2)},
    ):
        assert_same(env.step(np.asarray(jax.random.PRNGKey(0)), state, action), expected)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ({"torque": np.zeros(3), "brake": np.zeros(3, int)}, r"action/torque.*\(3, 1\).*\(3,\)"),
        ({"torque": np.zeros(1), "brake": 0}, "action/brake.*each of 3 envs"),
        ({"torque": np.zeros((3, 1)), "brake": np.zeros(3)}, "action/brake.*int32.*float"),
        ({"torque": np.zeros((3, 1))}, "action/brake"),
        (np.zeros(3), "expected the fields"),
    ],
)
def test_a_wrong_action_is_named_and_never_broadcast(key, action, message):
    space = {"torque": jw.Box(-1, 1, (1,)), "brake": jw.Discrete(2)}
    env = jw.pipe(Script(action=space), jw.vectorize(3))
    with pytest.raises(ValueError, match=message):
        env.step(key, env.reset(key)[0], action)


def test_a_state_from_elsewhere_is_refused(key):
    env = jw.pipe(Script(), jw.time_limit(5))
    with pytest.raises(ValueError, match=r"belongs to Script \| time_limit\(9\)"):
        env.step(key, jw.pipe(Script(), jw.time_limit(9)).reset(key)[0], 0)
    with pytest.raises(ValueError, match="it is a tuple"):
        env.step(key, env.reset(key), 0)
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        env.step(key, jax.vmap(env.reset)(jax.random.split(key))[0], 0)


@pytest.mark.parametrize(
    ("stages", "order"),
    [
        ([jw.vectorize(2), jw.time_limit(3)], "time_limit(3), vectorize(2)"),
        ([jw.autoreset(), jw.non_episodic()], "non_episodic(), autoreset()"),
        (
            [jw.vectorize(2), jw.frame_stack(), jw.frame_skip(2)],
            "frame_skip(2), vectorize(2), frame_stack()",
        ),
        ([jw.normalize_reward(), jw.vectorize(2)], "vectorize(2), normalize_reward()"),
        ([jw.normalize_observation()], "vectorize(num_envs), normalize_observation()"),
    ],
)
def test_an_order_that_cannot_work_is_refused_with_one_that_would(stages, order):
    with pytest.raises(ValueError) as error:
        jw.pipe(Script(), *stages)
    assert f"pipe(env, {order})" in str(error.value)


def test_adding_a_transform_keeps_the_inner_random_stream():
    def starts(*stages):
        steps = play(jw.pipe(Drift(), *stages, jw.vectorize(4)), 5)
        return column(steps, "terminated"), column(steps, "reward")

    assert starts() == starts(jw.add_noise(1.0), jw.sticky_action(0.5))


def test_two_stages_of_a_kind_draw_differently():
    env = jw.pipe(Script(), jw.add_noise(1.0), jw.add_noise(1.0), jw.vectorize(4000))
    assert play(env, 0)[0].observation.var() == pytest.approx(2, rel=0.1)


class Counting(jw.Env):
    """A user's wrapper with a state of its own, written with no help from jaxwrap."""

    def __init__(self, env):
        self.env, self.spec = env, env.spec

    def reset(self, key, params=None):
        state, step = self.env.reset(key, params)
        return (0, state), step

    def step(self, key, state, action, params=None):
        inner, step = self.env.step(key, state[1], action, params)
        return (state[0] + 1, inner), step


def test_a_function_stage_works_on_either_side_of_vectorize(key):
    tail = jw.normalize_observation(), jw.frame_stack(2)
    plain = jw.pipe(Script(end=2), jw.vectorize(2), *tail)
    saved = jw.statistics(plain.step(key, plain.reset(key)[0], [0, 0])[0])
    for env in (
        jw.pipe(Script(end=2), Counting, jw.vectorize(2), *tail),
        jw.pipe(Script(end=2), jw.vectorize(2), tail[0], Counting, tail[1]),
        jw.pipe(Script(end=2), lambda env: jw.pipe(env, jw.vectorize(2), *tail)),
    ):
        assert_same(play(env, 3), play(plain, 3), 1e-6)
        state, _ = jw.freeze(env).reset(key, statistics=saved)
        assert env.unwrap(state).tolist() == [0, 0]
        assert_same(jw.statistics(state), saved)


def test_an_undeclared_reward_for_each_agent_is_inferred():
    env = jw.pipe(Script(reward=lambda t: {"a": jnp.ones(3), "b": t}))
    assert env.spec.reward == {"a": jw.Box(shape=(3,)), "b": jw.Box()}
