import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.support import KEY, Drift, Script, assert_same


def final_state(env, steps=6, policy=None, key=KEY):
    return jw.rollout(env, policy, key, *env.reset(key), steps)[0][0]


def test_a_sound_pipeline_passes_and_is_unchanged(key):
    env = jw.pipe(
        Drift(), jw.add_noise(0.1), jw.vectorize(4), jw.normalize_observation(), jw.frame_stack(2)
    )
    (state, _, _), watched = jw.rollout(jw.checked(env), None, key, *jw.checked(env).reset(key), 6)
    jw.raise_if_invalid(state)
    assert_same(watched, jw.rollout(env, None, key, *env.reset(key), 6)[1], 1e-5)


def test_the_first_stage_field_env_and_step_are_named_even_at_an_episodes_end():
    def log(x):
        return {"log": jnp.log(x["left"])}

    countdown = Script(lambda t: {"left": 2.5 - t}, end=3)
    env = jw.pipe(countdown, jw.map_observation(log), jw.frame_stack(2), jw.vectorize(2))
    with pytest.raises(
        ValueError,
        match=r"^map_observation\(log\) gave 'observation/log' as NaN, in env 0 at step 3",
    ):
        jw.raise_if_invalid(final_state(jw.checked(env)))


def test_a_breach_in_a_skipped_frame_is_seen():
    env = jw.pipe(Script(lambda t: t % 2 * 9, jw.Box(0, 1)), jw.frame_skip(2))
    with pytest.raises(
        ValueError, match=r"^Script gave 'observation' outside Box\(0, 1.* at step 1"
    ):
        jw.raise_if_invalid(final_state(jw.checked(env)))


def test_actions_that_a_clip_takes_are_fine_but_nan_is_not(key):
    env = jw.checked(jw.pipe(Drift(), jw.clip_action(), jw.vectorize(3)))

    def run(action):
        return final_state(env, policy=lambda *_: (None, action, None))

    jw.raise_if_invalid(jax.jit(run)(jnp.full(3, 50.0)))
    with pytest.raises(ValueError, match=r"'action' as NaN, in env \(1, 2\) at step 1"):
        jw.raise_if_invalid(jax.vmap(run)(jnp.zeros((2, 3)).at[1, 2].set(np.nan)))


def test_an_unchecked_state_cannot_pass():
    with pytest.raises(ValueError, match=r"jw\.checked\(env\)"):
        jw.raise_if_invalid(final_state(jw.pipe(Drift())))
