"""Relative, standardised, chunked and ensembled actions, and the random shift."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.support import KEY, Script, assert_same, first, play, received, showing

PAIR = jw.Box(-50, 50, (2,))


def moving(action=PAIR, **more):
    """At step t it shows `q = (t, 10 t, -t)`."""
    space = {"q": jw.Box(-40, 40, (3,))}
    return Script(lambda t: {"q": jnp.array([t, 10 * t, -t], "float32")}, space, action, **more)


def played(env, actions):
    return [step.info["action"] for step in play(env, actions)[1:]]


def test_an_offset_is_from_the_latest_observation_and_the_sum_is_legal():
    env = jw.pipe(moving(), jw.relative_action("q[:2]"))
    assert env.spec.action == jw.Box(-90, 90, (2,))
    assert_same(
        played(env, [[1, 2], [1, 2], [90, -90]]), list(np.array([[1, 2], [2, 12], [50, -50]]))
    )


def test_a_block_of_a_chunk_is_an_offset_from_its_first_observation():
    stages = jw.last_action(), jw.frame_stack(2), jw.chunk_action(2)
    env = jw.pipe(moving(), *stages, jw.relative_action("q[-1, 1]", fields="[:, 0]"))
    last = play(env, [np.zeros((2, 2)), [[1, 2], [3, 4]]])[-1]
    assert last.observation["last_action"].tolist() == [[21, 2], [23, 4]]


def test_each_field_may_have_its_own_origin():
    action = {"a": jw.Box(), "b": jw.Box(), "grip": jw.Discrete(2)}
    env = jw.pipe(moving(action), jw.relative_action({"a": "q[1]", "b": "q[2]"}))
    assert played(env, [{"a": 0, "b": 0, "grip": 1}] * 2)[1] == {"a": 10, "b": -1, "grip": 1}


def test_a_chunk_is_played_up_to_the_end_and_its_rewards_add_up():
    env = jw.pipe(Script(end=5), jw.time_limit(7), jw.chunk_action(4, execute=3))
    steps = play(env, [[1, 2, 3, 4], [4, 0, 1, 2]])[1:]
    rows = [(x.reward, x.info["action"], x.info["num_env_frames"], x.done) for x in steps]
    assert np.array(rows).tolist() == [[6, 3, 3, 0], [9, 0, 2, 1]] and env.spec.max_steps == 3


@pytest.mark.parametrize("decay", [0.0, 0.7, -0.7, 1000.0])
def test_the_ensemble_is_the_weighted_mean_of_this_episodes_predictions(decay):
    chunks = np.random.default_rng(0).normal(size=(10, 3, 2))
    stages = jw.ensemble_action(3, jw.tunable("decay", decay)), jw.autoreset()
    for t, got in enumerate(played(jw.pipe(moving(end=5), *stages), chunks)):
        made = [chunks[s, t - s] for s in range(max(t // 5 * 5, t - 2), t + 1)]
        assert_same(got, np.average(made, 0, np.exp(-decay * np.arange(len(made)))), 1e-5)


def test_a_discrete_field_of_an_ensemble_goes_by_vote():
    env = jw.pipe(Script(action={"x": jw.Box(), "gear": jw.Discrete(5)}), jw.ensemble_action(3))
    chunks = [{"x": np.zeros(3), "gear": gear} for gear in ([1, 1, 4], [1, 4, 1], [0, 1, 1])]
    assert [int(x["gear"]) for x in played(env, chunks)] == [1, 1, 4]


def test_an_element_that_never_varied_is_centred_and_not_divided():
    data = np.array([[0.1, 0.0, 0.0], [0.1, 0.0, 2e-9]] * 3)
    mean, std = data.mean(0), data.std(0)
    assert 0 < std[0] < 1e-16 and std[1] == 0
    _, seen = first(showing(jnp.array([0.6, 2, 3e-9])), jw.standardize_observation(mean, std))
    assert_same(seen, np.array([0.5, 2, 2]), 1e-6)
    action = received(jw.Box(shape=(3,)), jw.standardize_action(mean, std), [0.5, 2, 2e9])
    assert_same(action, np.array([0.6, 2, 2]), 1e-6)


@pytest.mark.parametrize("container", [lambda a, b: {"a": {"x": a}, "b": b}, lambda a, b: (a, b)])
def test_every_per_field_option_takes_a_summary(container):
    rows = np.array([[0.0, 1], [4, 1]])
    summary, gear = jw.summarize(container(rows, np.arange(2))), jw.Discrete(2)
    space, value = container(jw.Box(-9, 9, (2,)), gear), container(jnp.array([6.0, 0]), 1)
    ends = summary.quantiles[0.01], summary.max
    for stage, expected in [
        (jw.standardize_observation(summary.mean, summary.std), [2, -1]),
        (jw.scale_observation(summary.max), [1.5, 0]),
        (jw.clip_observation(*ends), [4, 1]),
    ]:
        assert_same(first(showing(value, space), stage)[1], container(np.array(expected), 1))
    assert first(showing(value, space), jw.add_noise(summary.std, "uniform"))[0] == container(
        jw.Box([-11, -9], [11, 9]), gear
    )
    unit = jw.chain(jw.clip_action(summary.min, summary.max), jw.rescale_action())
    assert_same(received(space, unit, container([0.5, -1], 1)), container(np.array([3, 1]), 1))


def test_fields_choose_from_a_tree():
    env, tree = showing({"a": 6.0, "b": 6.0}), {"a": 2, "b": 3, "time": 9}
    assert first(env, jw.scale_observation(tree, fields="b"))[1] == {"a": 6, "b": 2}
    with pytest.raises(ValueError, match="none for 'b'"):
        first(env, jw.clip_observation({"a": 0}, 1))


@pytest.mark.parametrize(
    ("shape", "rows"),
    [((9, 8), 0), ((9, 8, 6), 0), ((4, 9, 8), 1), ((2, 9, 8, 3), 1), ((2, 3, 9, 8), 2)],
)
def test_a_shift_is_a_crop_of_the_padded_stack(shape, rows):
    image = np.arange(np.prod(shape), dtype="float32").reshape(shape)
    widths = [(1, 1) if axis in (rows, rows + 1) else (0, 0) for axis in range(len(shape))]
    wide, above = np.pad(image, widths, "edge"), (slice(None),) * rows
    crops = {wide[*above, y : y + 9, x : x + 8].tobytes() for y in range(3) for x in range(3)}
    env = jw.pipe(showing(image), jw.random_shift(1), jw.vectorize(2))
    seen = np.asarray(jw.rollout(env, None, KEY, *env.reset(KEY), 80)[1].observation)
    assert {x.tobytes() for x in seen[:, 0]} == crops and (seen[:, 0] != seen[:, 1]).any()


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (lambda: [jw.relative_action("q")], "3 numbers, which do not fill"),
        (lambda: [jw.relative_action("x")], "no field matches 'x'"),
        (lambda: [jw.chunk_action(2, 3)], "execute can be at most 2"),
        (lambda: [jw.chunk_action(10**9)], "size can be at most"),
        (lambda: [jw.vectorize(2), jw.chunk_action(2)], "before vectorize"),
        (lambda: [jw.discretize_action(2), jw.ensemble_action(2)], "needs a float Box"),
        (lambda: [jw.ensemble_action(2, np.nan)], "one finite number"),
        (lambda: [jw.standardize_action(0, -1)], "std must be positive"),
        (lambda: [jw.random_shift(1)], "random_shift.*2 or more axes"),
        (lambda: [jw.random_shift(-1)], "pad must be a whole number"),
    ],
)
def test_what_cannot_work_is_refused(stages, message):
    with pytest.raises(ValueError, match=message):
        jw.pipe(moving(), *stages())


def test_the_new_stages_come_back_from_a_config_and_run_over_seeds():
    stages = jw.chunk_action(3, 2), jw.relative_action("goal"), jw.random_shift(2)
    summary = jw.summarize({"torque": np.eye(2), "brake": np.arange(2)})
    stages += jw.standardize_action(summary.mean, summary.std), jw.vectorize(2)
    env = jw.pipe(jw.make("PlanarArm", camera=8), *stages)
    assert jw.from_config(jw.to_config(env)) == env
    run = jax.vmap(lambda key: jw.rollout(env, None, key, *env.reset(key), 2)[1].reward)
    assert np.isfinite(run(jax.random.split(KEY))).all()
