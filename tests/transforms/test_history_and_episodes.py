import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from jaxwrap import Box
from tests.support import Script, column, first, play, showing


class FiveSixTwo(jw.Env):
    """Starts at its params, and ends after two steps."""

    spec, default_params = jw.Spec(Box(dtype="uint8"), jw.Discrete(1)), 2

    def reset(self, key, params=None):
        return (params, 0), jw.TimeStep(params)

    def step(self, key, state, action, params=None):
        return (state[0] + 1, state[1] + 1), jw.TimeStep(state[0] + 1, terminated=state[1] == 1)


def test_a_stack_is_padded_with_each_episodes_first_frame(key):
    env = jw.pipe(FiveSixTwo(), jw.frame_stack(3), jw.autoreset())
    (_, last, _), trajectory = jw.rollout(env, None, key, *env.reset(key, 5), 2)
    assert [*trajectory.observation.tolist(), last.observation.tolist()] == [
        [5, 5, 5],
        [5, 5, 6],
        [2, 2, 2],
    ]
    assert last.observation.dtype == np.uint8


def test_joining_along_an_axis_repeats_the_bounds():
    env = Script(lambda t: jnp.array([t, 2 * t], "float32"), Box(0, [5, 10]))
    assert first(env, jw.frame_stack(2, axis=-1))[0] == Box(0, [5, 10, 5, 10])
    assert play(jw.pipe(env, jw.frame_stack(2, axis=0)), 2)[2].observation.tolist() == [1, 2, 2, 4]


def played(stage, actions):
    return [
        int(step.info["action"])
        for step in play(jw.pipe(Script(end=2), stage, jw.autoreset()), actions)[1:]
    ]


def test_no_action_leaks_into_the_next_episode():
    assert played(jw.sticky_action(1), [3, 4, 1, 2]) == [3, 3, 1, 1]
    assert played(jw.delay_action(1), [3, 4, 1, 2]) == [0, 3, 0, 1]
    steps = play(jw.pipe(Script(end=2), jw.last_action(), jw.autoreset()), [3, 4])
    assert [step.observation["last_action"] for step in steps] == [0, 3, 0]


def test_actions_stick_as_often_as_asked():
    steps = play(
        jw.pipe(Script(), jw.sticky_action(0.25), jw.vectorize(4000)),
        [np.ones(4000, int), np.zeros(4000, int)],
    )
    assert steps[2].info["action"].mean() == pytest.approx(0.25, abs=0.03)


def test_time_is_a_field_of_a_nested_observation():
    steps = play(jw.pipe(Script(lambda t: {"t": t}, end=2), jw.time_aware(), jw.autoreset()), 3)
    assert [step.observation["time"] for step in steps] == [0, 1, 0, 1]


def test_termination_on_the_limits_own_step_is_kept():
    step = play(jw.pipe(Script(end=3), jw.time_limit(3)), 3)[3]
    assert step.terminated and step.truncated


def test_each_episode_gets_the_whole_time_limit(key):
    ends_on_one = jw.terminate_when(lambda step: step.info["action"] == 1)
    steps = play(
        jw.pipe(Script(), ends_on_one, jw.time_limit(5), jw.autoreset()), [0, 0, 1] + [0] * 5
    )
    assert np.flatnonzero(column(steps, "terminated")).tolist() == [3]
    assert np.flatnonzero(column(steps, "truncated")).tolist() == [8]


@pytest.mark.parametrize("order", [1, -1])
def test_episode_totals(order):
    steps = play(jw.pipe(Script(end=3), *[jw.record_episodes(), jw.autoreset()][::order]), 6)
    assert [(s.info["episode_return"], s.info["episode_length"]) for s in steps if s.done] == [
        (6, 3)
    ] * 2


def test_totals_of_narrow_rewards_do_not_wrap_or_stall(key):
    for dtype in "int8", "float16":
        env = jw.pipe(
            Script(),
            jw.map_reward(lambda r, dtype=dtype: jnp.ones((), dtype)),
            jw.record_episodes(),
        )
        assert (
            jw.rollout(env, None, key, *env.reset(key), 3000, keep=())[0][1].info["episode_return"]
            == 3000
        )


def test_noise_touches_only_its_block():
    env = jw.pipe(
        showing(np.zeros(2, "float32")), jw.add_noise(2, fields="[1]"), jw.vectorize(4000)
    )
    before, after = (np.asarray(step.observation) for step in play(env, 1))
    assert before.std(0) == pytest.approx([0, 2], abs=0.1) and (before[:, 1] != after[:, 1]).all()


def test_an_index_beyond_the_bins_is_no_legal_action(key):
    env = jw.pipe(Script(action=Box(0, 1)), jw.discretize_action(2))
    assert np.isnan(jax.jit(env.step)(key, env.reset(key)[0], 2)[1].info["action"])
