"""Params for each env and each episode, resets of some envs, and trials."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from jaxwrap._compiler import lanes
from tests.core.test_restart import Levels
from tests.pipeline.test_pipeline import Counting
from tests.support import KEY, Drift, Script, assert_same, column, play


@pytest.fixture(autouse=True)
def gathering(monkeypatch):
    monkeypatch.setattr(lanes, "CPU", lanes.Tuning(0, 1))


def test_per_env_params_are_a_vmap_over_them():
    single = jw.pipe(Drift(), jw.autoreset())
    env, keys = jw.pipe(single, jw.vectorize(4), jw.Wrapper), jax.random.split(KEY, 4)
    scales, action, axes = jnp.arange(4.0), jnp.zeros(4), {"scale": 0, "hazard": None}
    own = {"scale": scales, "hazard": 0.5}
    state, _ = jax.vmap(single.reset, (0, axes))(keys, own)
    expected = jax.vmap(single.step, (0, 0, 0, axes))(keys, state, action, own)[1]
    whole = jw.per_env({"scale": scales, "hazard": [0.5] * 4})
    for params in {"scale": jw.per_env([0.0, 1, 2, 3]), "hazard": 0.5}, whole:
        assert_same(env.step(KEY, env.reset(KEY, params)[0], action, params)[1], expected, 1e-6)


@pytest.mark.parametrize(
    ("stages", "message"), [([], "add vectorize"), ([jw.vectorize(2)], r"\(3,\).*a batch of 2")]
)
def test_per_env_params_must_fit_the_batch(stages, message):
    with pytest.raises(ValueError, match=message):
        jw.pipe(Drift(), *stages).reset(KEY, {"scale": jw.per_env([1, 2, 3]), "hazard": 0.5})


@pytest.mark.parametrize("outer", [jw.Wrapper, Counting])
def test_reset_where_resets_only_the_masked_envs_and_no_statistics(outer):
    batch = jw.vectorize(3), jw.normalize_observation(), jw.normalize_reward()
    noise = jw.add_noise(jw.tunable("noise", 0.0))
    env = jw.pipe(Drift(hazard=0), jw.record_episodes(), noise, *batch, outer, jw.frame_stack(3))
    (state, step, _), _ = jw.rollout(env, None, KEY, *env.reset(KEY, tuned={"noise": 1.0}), 2)
    key, mask, saved = jax.random.key(1), [False, True, False], jw.statistics(state)
    after, first = env.reset_where(key, state, step, mask)

    _, fresh = jw.freeze(env).reset(key, statistics=saved, tuned={"noise": 1.0})
    expected = jax.tree.map(lambda old, new: old.at[1].set(new[1]), step, fresh)
    assert_same(first, expected, 1e-5)
    assert_same(jw.statistics(after), saved)
    following = env.step(key, after, jnp.zeros(3))[1]
    assert following.info["episode_length"].tolist() == [3, 1, 3]
    assert_same(following.observation[:, 1], first.observation[:, 2])


def test_reset_where_is_no_restart_and_works_on_one_env():
    for stages, mask in ([jw.vectorize(2)], [True, False]), ([jw.autoreset()], True):
        env = jw.pipe(Levels(), *stages)
        (state, step, _), _ = jw.rollout(env, None, KEY, *env.reset(KEY), 3)
        step = env.reset_where(KEY, state, step, mask)[1]
        assert_same(step.observation, np.where(mask, 0, 3))
    with pytest.raises(ValueError, match="one bool for each env"):
        env.reset_where(KEY, state, step, [0, 1])


class Showing(Script):
    default_params = 0.0

    def step(self, key, t, action, params=None):
        return t + 1, jw.TimeStep(jnp.float32(-1), params, terminated=t == 1)


def draw(key, params):
    level = jax.random.uniform(key)
    return level, {"level": level}


@pytest.mark.parametrize("into", ["info/task", "observation/task"])
def test_a_draw_is_shown_for_its_whole_episode(into):
    env = jw.pipe(Showing(), jw.randomize(draw, into), jw.vectorize(3))
    _, steps = jw.rollout(env, None, KEY, *env.reset(KEY), 4)
    shown = [steps.info] if "info" in into else [steps.observation, steps.next_observation]
    assert_same(
        [part["task"]["level"].astype("float32") for part in shown], [steps.reward] * len(shown)
    )
    assert len(np.unique(steps.reward)) == 6


def test_a_draw_that_is_to_be_shown_must_be_a_pair():
    with pytest.raises(ValueError, match=r"must return \(params, shown\)"):
        jw.pipe(Showing(), jw.randomize(lambda key, params: params, "info/x"))


DRAW = jw.randomize(draw, "info/task")


@pytest.mark.parametrize(
    "stages",
    [(DRAW, jw.trials(3)), (jw.trials(3), DRAW), (DRAW, jw.Wrapper, Counting, jw.trials(3))],
)
def test_a_trial_is_several_episodes_of_one_draw(stages):
    env = jw.pipe(Showing(), *stages, jw.record_episodes(), jw.vectorize(2))
    _, steps = jw.rollout(env, None, KEY, *env.reset(KEY), 12)
    assert steps.info["inner_done"][:, 0].tolist() == [False, True] * 6
    assert steps.terminated[:, 0].tolist() == ([False] * 5 + [True]) * 2
    assert steps.next_observation[:6, 0].tolist() == [-1, 0, -1, 0, -1, -1]
    levels = np.asarray(steps.reward).reshape(2, 6, 2)
    assert (levels == levels[:, :1]).all() and len(np.unique(levels)) == 4
    assert jw.episode_stats(steps)["episode_length"] == 6


def test_memory_inside_a_trial_starts_afresh_and_outside_it_goes_on():
    def seen(*stages):
        return column(play(jw.pipe(Script(), jw.time_limit(2), *stages), 2), "observation")[-1]

    assert seen(jw.frame_stack(2), jw.trials(2)) == [0, 0]
    assert seen(jw.trials(2), jw.frame_stack(2)) == [1, 0]
    assert jw.pipe(Script(), jw.time_limit(2), jw.trials(3)).spec.max_steps == 6


def test_a_skip_may_not_cross_an_inner_end():
    with pytest.raises(ValueError, match="put it before trials"):
        jw.pipe(Script(), jw.trials(2), jw.frame_skip(2))
