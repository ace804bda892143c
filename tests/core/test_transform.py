import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.support import Script, assert_same, column, first, play, received

# Stages between which a transform sits directly on the batch, and not inside its auto-reset.
OPAQUE = (jw.vectorize(2), jw.normalize_reward())


def test_the_step_that_ends_an_episode():
    step = play(jw.pipe(Script(), jw.time_limit(3), jw.autoreset()), 3)[3]
    assert (step.observation, step.final_observation, step.reward) == (0, 3, 3)
    assert step.truncated and not step.terminated


@pytest.mark.parametrize("batching", [OPAQUE[:1], OPAQUE])
def test_the_final_observation_is_transformed_after_vectorize(batching):
    env = Script(lambda t: jnp.full((2, 2), t, "float32"))
    env = jw.pipe(
        env, jw.time_limit(2), *batching, jw.flatten_observation(), jw.scale_observation(0.1)
    )
    steps = play(env, 2)
    assert steps[2].observation[0].tolist() == [0, 0, 0, 0]
    assert steps[2].final_observation[0].tolist() == [20, 20, 20, 20]
    assert_same(steps[1].observation, steps[1].final_observation)


@pytest.mark.parametrize("batching", [OPAQUE[:1], OPAQUE])
def test_memory_starts_afresh_after_vectorize(batching):
    steps = play(jw.pipe(Script(end=2), *batching, jw.frame_stack(2)), 3)
    assert [step.observation[1].tolist() for step in steps] == [[0, 0], [0, 1], [0, 0], [0, 1]]
    assert steps[2].final_observation[1].tolist() == [1, 2]


def test_reading_an_episodes_first_info_is_refused_where_it_is_not_reported():
    copy = jw.expand_as("info/action", like="reward", into="observation/action")
    assert jw.pipe(Script(), jw.vectorize(2), copy).spec.observation["action"].shape == ()
    with pytest.raises(ValueError, match="first info"):
        jw.pipe(Script(), *OPAQUE, copy)


def test_a_users_triple_shares_its_memory_between_both_directions():
    def obs_fn(spec, key, total, step):
        total = 0 if total is None else total
        return total, step.replace(observation=total)

    tally = jw.Transform(obs_fn=obs_fn, act_fn=lambda spec, key, total, a: (total + a, a))
    steps = play(jw.pipe(Script(end=2), jw.autoreset(), tally), [3, 4, 1])
    assert column(steps, "final_observation") == [0, 3, 7, 1]


def test_a_chain_is_a_triple_that_runs_without_an_env(key):
    parts = (
        jw.rescale_action(),
        jw.last_action(),
        jw.chain(jw.frame_stack(2), jw.flatten_observation()),
    )
    spec_fn, obs_fn, act_fn = jw.chain(*parts)
    spec = jw.Spec(jw.Box(), jw.Box(0, 10))
    memory, _ = obs_fn(spec, key, None, jw.TimeStep(np.float64(1)))
    memory, action = act_fn(spec, key, memory, 0.5)
    memory, step = jax.jit(obs_fn, static_argnums=0)(spec, key, memory, jw.TimeStep(2))
    assert action == 7.5 and step.observation.tolist() == [0, 0.5, 1, 2]
    assert spec_fn(spec).observation.shape == (4,)
    assert jw.pipe(jw.make("Pendulum-v1"), jw.chain(*parts)) == jw.pipe(
        jw.make("Pendulum-v1"), *parts
    )


def test_map_shortcuts():
    env = Script(lambda t: {"a": jnp.arange(3.0, dtype="float32") + 1, "b": t})
    space, value = first(env, jw.map_observation(jnp.sum, fields="a"))
    assert space["a"].shape == () and value["a"] == 6
    assert first(env, jw.map_observation(jnp.negative, fields="a[1:]"))[1]["a"].tolist() == [
        1,
        -2,
        -3,
    ]
    assert first(env, jw.map_observation(lambda x: x["a"][0], space=jw.Box(0, 2)))[0] == jw.Box(
        0, 2
    )
    assert column(play(jw.pipe(env, jw.map_reward(lambda r: r + 10)), 2), "reward") == [0, 11, 12]
    assert received(jw.Discrete(5), jw.map_action(lambda a: a + 2, jw.Discrete(2)), 1) == 3


def test_one_chain_serves_specs_that_differ_only_in_order(key):
    flatten, step = jw.chain(jw.flatten_observation()), jw.TimeStep({"a": 1.0, "b": 2.0})
    space = {"b": jw.Box(), "a": jw.Box()}
    for observation, expected in (space, [1, 2]), (jw.tree.ordered(space), [2, 1]):
        _, flat = flatten.obs_fn(jw.Spec(observation, jw.Box()), key, None, step)
        assert flat.observation.tolist() == expected
