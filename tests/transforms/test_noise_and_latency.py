import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxwrap as jw
from tests.support import KEY, Script, first, showing

SENSORS = showing({"arm": {"q": jnp.zeros(2), "v": jnp.zeros(2)}, "on": True, "x": jnp.zeros(())})


@pytest.mark.parametrize(
    ("distribution", "law"), [("normal", stats.norm()), ("uniform", stats.uniform(-1, 2))]
)
def test_each_field_gets_its_own_size(distribution, law):
    noise = jw.add_noise({"arm": {"q": [0.1, 5]}, "arm/v[1]": 2}, distribution)
    _, seen = first(SENSORS, noise, jw.vectorize(2000))
    for values, size in zip([*seen["arm"]["q"].T, seen["arm"]["v"][:, 1]], [0.1, 5, 2]):
        assert stats.kstest(values / size, law.cdf).pvalue > 1e-3
    assert not seen["arm"]["v"][:, 0].any() and not seen["x"].any()


def test_a_tuned_size_opens_only_its_own_bounds():
    noise = jw.add_noise({"[2]": jw.tunable("noise", 0.0)}, "uniform")
    env = jw.pipe(jw.make("Pendulum-v1"), noise)
    assert env.spec.observation.high.tolist() == [1, 1, np.inf]
    quiet, loud = (env.reset(KEY, tuned={"noise": x})[1].observation for x in (0, 1))
    assert (quiet != loud).tolist() == [False, False, True]


@pytest.mark.parametrize("delay", [jw.delay_action, jw.delay_observation])
def test_a_latency_is_drawn_for_each_episode_from_the_whole_range(delay):
    stage = delay((1, 3))
    env = jw.pipe(Script(action=jw.Box(), end=6), stage, jw.vectorize(200))
    counting = lambda t, key, step: (t + 1, jnp.full(200, t % 6 + 1.0), None)  # noqa: E731
    _, run = jw.rollout(env, counting, KEY, *env.reset(KEY), 12, carry=0)
    got = run.info["action"] if delay is jw.delay_action else run.next_observation
    got = np.asarray(got).reshape(2, 6, 200)
    latency = 6 - got[:, -1:]
    np.testing.assert_array_equal(got, np.maximum(np.arange(1, 7)[:, None] - latency, 0))
    assert set(latency.ravel()) == {1, 2, 3} and 0.5 < np.mean(latency[0] != latency[1]) < 0.8
    saved = json.loads(json.dumps(jw.to_config(jw.pipe(env.source, stage))))
    assert jw.from_config(saved, env.source).stages == (stage,)


def test_a_range_of_one_latency_is_that_latency():
    states = (jw.pipe(Script(), jw.delay_action(x)).reset(KEY)[0] for x in (2, [2, 2]))
    assert len({len(jax.tree.leaves(state)) for state in states}) == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jw.delay_action((3, 1)), r"delay_action: .*\(least, most\)"),
        (lambda: jw.delay_action((0, 1, 2)), r"\(least, most\)"),
        (lambda: jw.delay_observation((0, 1.5)), "whole number"),
        (lambda: jw.delay_observation((0, 10**6)), "at most"),
        (lambda: jw.add_noise(1, "cauchy"), "normal.*uniform"),
        (lambda: jw.add_noise({"x": -1}), "not negative"),
        (lambda: jw.pipe(SENSORS, jw.add_noise({"y": 1})), "no field matches 'y'"),
    ],
)
def test_bad_options_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
