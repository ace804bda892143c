import itertools

import jax.numpy as jnp
import pytest

import jaxwrap as jw
from tests.support import Drift, Script


class HiddenState(Script):
    def __init__(self):
        calls = itertools.count()
        super().__init__(lambda t: jnp.float32(next(calls)))


class ChangingState(Script):
    def reset(self, key, params=None):
        return (), jw.TimeStep(0.0)

    def step(self, key, state, action, params=None):
        return (action,), jw.TimeStep(0.0)


class PythonScalars(Script):
    def reset(self, key, params=None):
        return 0, jw.TimeStep(0.0)

    def step(self, key, t, action, params=None):
        return t + action, jw.TimeStep(0.0)


@pytest.mark.parametrize(
    ("env", "failure"),
    [
        (Script(space=jw.Box(shape=(2,))), "reset and step match"),
        (ChangingState(), "reset and step match"),
        (Script(lambda t: t, jw.Box()), "dtypes are as declared"),
        (Script(space=jw.Box(0, 100)), "values stay inside.*step 101"),
        (Script(reward=lambda t: jnp.nan), "values stay inside.*'reward' as NaN"),
        (HiddenState(), "the same key gives the same run"),
        (Script(space=jw.Box(1, 1000)), "values stay inside"),
    ],
)
def test_broken_envs_fail(env, failure):
    with pytest.raises(ValueError, match=f"FAIL  {failure}"):
        jw.check(env)


def test_what_pipe_puts_right_is_a_note():
    report = repr(jw.check(PythonScalars()))
    assert "note  no weak types" in report and "note  step compiles once" in report


def test_a_pipeline_and_a_transform():
    assert "FAIL" not in repr(jw.check(jw.pipe(Drift(), jw.vectorize(2), jw.normalize_reward())))
    spec = jw.Spec(jw.Box(0, 1), jw.Discrete(2))
    assert not any(jw.check(jw.frame_stack(2), spec).failures.values())
    forgets_its_spec = jw.Transform(
        obs_fn=lambda spec, key, m, step: (m, step.replace(observation=2 * step.observation))
    )
    with pytest.raises(ValueError, match=r"Transform.* gave 'observation' outside"):
        jw.check(forgets_its_spec, spec)
