"""Recorded actions into the agent's units, from data as people have it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.run.support import compilations
from tests.support import KEY, Team, assert_same

SPEC = jw.Spec(jw.Box(), jw.Box(-3, 3))


def test_the_direction_must_be_said_where_actions_change():
    data, stage = jw.Trajectory(action=np.array([0.5, 1.5])), jw.rescale_action()
    assert_same(jw.apply(stage, SPEC, data, actions="env").action, np.array([1 / 6, 1 / 2]), 1e-6)
    assert jw.apply(stage, SPEC, data, actions="agent").action.tolist() == [1.5, 3]
    for stages in stage, jw.discretize_action(3), jw.ensemble_action(2), jw.chunk_action(2):
        with pytest.raises(ValueError, match='actions="env"'):
            jw.apply(stages, SPEC, data)


@pytest.mark.parametrize(
    "stage", [jw.delay_action(1), jw.sticky_action(0.5), jw.map_action(jnp.tanh, jw.Box())]
)
def test_a_stage_that_cannot_be_undone_is_named(stage):
    data = jw.Trajectory(action=np.zeros(2), done=np.zeros(2))
    with pytest.raises(ValueError, match=rf"apply: {stage.name}\(.*cannot be undone"):
        jw.apply([jw.scale_action(2), stage], SPEC, data, actions="env", key=KEY)


def test_agents_categories_and_a_users_function_are_undone_too():
    data = jw.Trajectory(action={"scout": [1, 0], "base": [2, 1]})
    stacked = jw.apply(
        jw.stack_agents(), jw.pipe(Team()).spec.replace(info={}), data, actions="env"
    )
    assert stacked.action.tolist() == [[1, 2], [0, 1]]
    flat = jw.apply(jw.flatten_action(), Team.spec, data, actions="env")
    assert flat.action.tolist() == [[2, 1], [1, 0]]
    doubled = jw.map_action(lambda a: 2 * a, jw.Box(), inverse=lambda a: a / 2)
    assert jw.apply(doubled, SPEC, jw.Trajectory(action=[3]), actions="env").action == 1.5


@pytest.mark.parametrize("chunks", [jw.chunk_action(3), jw.ensemble_action(3)])
def test_each_step_gets_its_next_actions_within_its_episode(chunks):
    data = jw.Trajectory(np.arange(5) / 10, np.arange(5) / 2, done=np.arange(5) == 1)
    stages = jw.scale_action(0.5), chunks, jw.relative_action("")
    got = jw.apply(stages, SPEC, data, actions="env")
    ahead = np.array([[0, 1, 1], [1, 1, 1], [2, 3, 4], [3, 4, 4], [4, 4, 4]])
    assert_same(got.action, ahead - data.observation[:, None], 1e-6)
    assert_same(got.info, {"action_valid": ahead == np.arange(5)[:, None] + np.arange(3)})
    assert got.observation is data.observation and got.done is data.done
    rows = jax.tree.map(lambda x: np.stack([x, x]), data)
    assert_same(jw.apply(stages, SPEC, rows, actions="env", time_axis=1).action[1], got.action)


def test_an_offset_needs_no_order():
    pairs = jw.Trajectory(np.array([[1.0, 2]]), np.array([[2.0, 2]]))
    stages = jw.standardize_observation(0, 2), jw.relative_action("")
    assert jw.apply(stages, SPEC, pairs, actions="env").action.tolist() == [[1.5, 1]]


STAGES = jw.frame_stack(2), jw.scale_action(2), jw.chunk_action(2)


def episode(length):
    time = np.arange(length)
    return jw.Trajectory(time * 1.0, time / 9, time * 0.5, done=time == length - 1)


def prepared(data):
    return jw.apply(STAGES, SPEC, data, actions="env")


def test_columns_lists_and_a_last_observation_give_the_clean_result():
    clean = episode(4)
    expected = prepared(clean)
    assert_same(
        prepared(clean.replace(done=clean.done[:, None], reward=clean.reward[:, None])), expected
    )
    assert_same(prepared(jax.tree.map(np.ndarray.tolist, clean)), expected)
    assert_same(prepared([clean.replace(done=None)]), [expected.replace(done=None)])
    longer = prepared(clean.replace(observation=np.arange(5.0)))
    assert_same(longer.replace(next_observation=None), expected)
    assert longer.next_observation.tolist() == [[0, 1], [1, 2], [2, 3], [3, 4]]
    steps = clean.replace(action=list(np.ones((4, 2))))
    assert jw.apply([], SPEC.replace(action=jw.Box(shape=(2,))), steps).action.shape == (4, 2)
    assert prepared(episode(0)).action.shape == (0, 2)


def test_text_and_timestamps_pass_as_they_came():
    spec, words = jw.Spec({"x": jw.Box()}, jw.Box()), np.array(["up", "down"])
    times = np.array([1, 2], "datetime64[ns]")
    info = {"task": "reach", "log": {"words": words, "at": times, "id": np.array([2**40, 1])}}
    data = jw.Trajectory({"x": np.ones(2), "said": words, "at": np.array([1.7e9, 0.1])}, info=info)
    got = jw.apply(jw.scale_observation(2), spec, data)
    assert_same(got, data.replace(observation=data.observation | {"x": np.full(2, 0.5)}))
    with pytest.raises(ValueError, match=r"'said'.*which the spec lacks"):
        jw.apply(jw.flatten_observation(), spec, data)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action": np.zeros(2)}, "differ in length.*'action': 2"),
        ({"observation": np.zeros(5), "done": np.ones(4)}, "one more observation"),
        ({"observation": [[1, 2], [3]]}, "list of jw.Trajectory"),
        ({"action": np.array(list("abcd"))}, "'action' holds <U1"),
        ({"action": np.zeros((4, 3))}, r"'action': expected shape \(4,\).*got \(4, 3\)"),
        ({"action": {"arm": np.zeros(4)}}, r"one array where the data has the fields \['arm'\]"),
        ({"info": [{}] * 4}, "jw.tree.merge"),
        ({"done": None}, r"needs \['done'\].*list of whole episodes"),
    ],
)
def test_data_that_cannot_be_read_says_why(changes, message):
    with pytest.raises(ValueError, match=message):
        prepared(episode(4).replace(**changes))


def test_a_new_length_does_not_compile_again():
    episodes = [episode(length) for length in (5, 17, 300)]
    on_device = jax.device_put(episode(40))
    prepared(episode(4))
    with compilations() as compiled:
        results = [*prepared(episodes), prepared(on_device)]
    assert not compiled and [len(x.action) for x in results] == [5, 17, 300, 40]


def test_a_users_stage_is_traced_once_for_a_list_of_episodes():
    def traces(count):
        calls = []
        stage = jw.map_reward(lambda reward: calls.append(1) or 2 * reward)
        got = jw.apply(stage, SPEC, [episode(3 + index) for index in range(count)])
        assert got[-1].reward.tolist() == list(range(2 + count))
        return len(calls)

    assert traces(1) == traces(4)


@pytest.mark.parametrize("size", [3, 20])
def test_a_long_recording_gives_the_stacks_and_counts_of_its_episodes(size):
    done = np.random.default_rng(0).random(70_000) < 0.1
    steps = np.arange(len(done))
    starts = np.maximum.accumulate(np.where(np.roll(done, 1), steps, 0))
    data = jw.Trajectory(steps * 1.0, done=done)
    got = jw.apply([jw.frame_stack(size), jw.time_aware()], SPEC, data).observation
    stacks = np.maximum(steps[:, None] + np.arange(1 - size, 1), starts[:, None])
    assert_same(got, np.column_stack([stacks, steps - starts]))


def test_padding_changes_no_result():
    stages, data = (jw.add_noise(1), *STAGES), episode(6).replace(done=np.zeros(6, bool))
    run = lambda data: jw.apply(stages, SPEC, data, actions="env", key=KEY)  # noqa: E731
    assert_same(run(data), jax.jit(run)(data), 1e-6)


@pytest.mark.parametrize("call", [lambda fn: fn, jax.jit])
def test_a_timeout_beside_done_ends_an_episode(call):
    steps = np.arange(4)
    data = jw.Trajectory(action=steps / 2, done=steps == 3, truncated=steps == 1)
    chunks = call(lambda data: jw.apply(jw.chunk_action(2), SPEC, data, actions="env"))(data)
    assert chunks.action.tolist() == [[0, 0.5], [0.5, 0.5], [1, 1.5], [1.5, 1.5]]
    assert chunks.done.tolist() == [False, True, False, True]


def test_bare_actions_are_not_taken_for_observations():
    with pytest.raises(ValueError, match=r"taken for observations.*jw\.Trajectory"):
        jw.apply(jw.rescale_action(), SPEC, np.ones(2), actions="env")
    with pytest.raises(ValueError, match="apply: 'observation': expected the fields"):
        jw.apply([], SPEC.replace(observation={"x": jw.Box()}), {"y": np.ones(2)})


def test_an_action_that_is_no_category_is_refused():
    spec = SPEC.replace(action={"arm": jw.Box(), "grip": jw.Discrete(2)})
    data = jw.Trajectory(action={"arm": [0.0, 0.0], "grip": [1, -1]})
    with pytest.raises(ValueError, match="'action/grip' holds -1"):
        jw.apply(jw.flatten_action(), spec, data, actions="env")


def test_clock_times_are_not_rounded_to_one_value():
    times, stage = 1.7e9 + np.arange(50) / 50 + 9, jw.standardize_observation(1.7e9, 1)
    with pytest.raises(ValueError, match="tell its values apart"):
        jw.apply(stage, SPEC, times)
    assert jw.apply(jw.scale_observation(1e9), SPEC, np.array([1e9 + 9, 2e9])).tolist() == [1, 2]


def test_masked_values_are_not_summarised():
    with pytest.raises(ValueError, match="masked values"):
        jw.summarize(np.ma.masked_array([1.0, 1e6], [False, True]))
