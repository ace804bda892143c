import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.support import Drift, Script, column, play

FLICKER = jnp.array([[9, 0], [0, 4], [1, 0], [0, 2], [0, 0]], "uint8")


@pytest.mark.parametrize(
    ("skip", "end", "expected"),
    [(1, None, [0, 4]), (3, None, [1, 2]), (4, 2, [1, 4]), (4, 1, [0, 4])],
)
def test_max_pool_takes_the_last_two_frames_of_this_step(skip, end, expected):
    env = jw.pipe(Script(lambda t: FLICKER[t], end=end), jw.frame_skip(skip, max_pool=True))
    assert play(env, 1)[1].observation.tolist() == expected


def test_max_pool_spares_what_is_not_an_image():
    env = Script(lambda t: {"image": FLICKER[t][None], "angle": -t})
    observation = play(jw.pipe(env, jw.frame_skip(2, max_pool=True)), 1)[1].observation
    assert observation["image"].tolist() == [[1, 4]] and observation["angle"] == -2


def test_a_skip_stops_at_the_end_of_the_episode():
    start, step = play(jw.pipe(Script(end=2), jw.frame_skip(4), jw.autoreset()), 1)
    assert (step.reward, step.info["num_env_frames"], step.final_observation) == (3, 2, 2)
    assert step.terminated and start.info["num_env_frames"] == 0


def test_nested_skips_and_stop_when():
    stop = jw.frame_skip(3, stop_when=lambda step: step.observation == 4)
    steps = play(jw.pipe(Script(), jw.frame_skip(2), stop), 2)
    assert [step.info["num_env_frames"] for step in steps] == [0, 4, 6]
    assert column(steps, "reward") == [0, 10, 45] and not steps[1].done


def test_summed_rewards_get_wider_bounds_and_dtypes():
    narrow = jw.map_reward(lambda reward: jnp.int8(100))
    assert play(jw.pipe(Script(), narrow, jw.frame_skip(4)), 1)[1].reward == 400
    assert jw.pipe(Script(), jw.clip_reward(-1, 2), jw.frame_skip(4)).spec.reward == jw.Box(-4, 8)


def test_only_the_frames_that_are_seen_are_rendered():
    rendered = []

    def render(t):
        return jax.pure_callback(lambda t: (rendered.append(int(t)), t)[1], t, t)

    env = jw.pipe(Script(render, jw.Box(dtype="int32")), jw.frame_skip(6, max_pool=True))
    jax.block_until_ready(play(env, 1))
    assert sorted(rendered) == [0, 5, 6]


def test_every_frame_of_a_skip_draws_afresh():
    step = play(jw.pipe(Drift(hazard=0.5), jw.frame_skip(3), jw.vectorize(4000)), 1)[1]
    assert np.bincount(step.info["num_env_frames"]) / 4000 == pytest.approx(
        [0, 0.5, 0.25, 0.25], abs=0.03
    )


def starts(env, stage):
    start = play(jw.pipe(env, stage, jw.vectorize(200)), 0)[0]
    assert not start.done.any() and not start.reward.any()
    return start


def test_noop_reset_idles_for_one_to_noop_max_steps():
    start = starts(Script(), jw.noop_reset(4, action=3))
    assert set(start.observation.tolist()) == {1, 2, 3, 4} and (start.info["action"] == 3).all()
    assert not starts(Script(), jw.noop_reset(0)).observation.any()
    assert set(starts(Script(end=3), jw.noop_reset(6)).observation.tolist()) == {0, 1, 2}
    with pytest.raises(ValueError, match="idle action="):
        jw.pipe(Script(action=jw.Box(1, 2)), jw.noop_reset())


class Showing(Script):
    default_params = 1.0

    def step(self, key, t, action, params=None):
        return t + 1, jw.TimeStep(params, terminated=t == 1)


def test_randomize_draws_once_for_each_episode_of_each_env(key):
    env = jw.pipe(
        Showing(), jw.randomize(lambda key, p: p + jax.random.uniform(key)), jw.vectorize(3)
    )
    seen = np.asarray(
        jw.rollout(env, None, key, *env.reset(key, 10), 4, params=10)[1].next_observation
    )
    assert (seen[0] == seen[1]).all() and (seen[2] == seen[3]).all()
    assert len(np.unique(seen)) == 6 and (seen >= 10).all()
