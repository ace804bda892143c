import numpy as np
import pytest

import jaxwrap as jw
from tests.support import KEY, Script, Team, assert_same, play


def test_unlike_agents_are_padded_in_their_order():
    env = jw.pipe(Team(), jw.record_episodes(), jw.stack_agents())
    first, _, step = play(env, [[0, 0], [1, 2]])
    expected = {
        "agents": np.array([[2, 0], [12, 22]]),
        "id": np.eye(2),
        "alive": np.array([False, True]),
        "action_mask": np.array([[1, 1, 0], [1, 1, 1]]),
        "weather": np.array(-2),
    }
    assert_same(step.observation, expected)
    assert first.observation["alive"].all() and env.spec.action == jw.Discrete([2, 3])
    assert (step.reward.tolist(), step.info["episode_return"].tolist()) == ([2, 4], [3, 6])
    assert step.info["action"].tolist() == [1, 2]


def test_continuous_actions_are_padded_and_cut_back():
    team = Team()
    team.spec = team.spec.replace(action={"scout": jw.Box(-1, 1, (1,)), "base": jw.Box(0, 2, (2,))})
    team.reset = lambda key, params: team.step(
        key, np.int32(-1), jw.spaces.placeholder(team.spec.action)
    )
    env = jw.pipe(team, jw.stack_agents(), jw.rescale_action())
    step = play(env, [np.ones((2, 2))])[1]
    assert (
        step.info["action"].tolist() == [[1, 0], [2, 2]] and "action_mask" not in step.observation
    )


def moments(env, part="observation"):
    state = jw.rollout(env, None, KEY, *env.reset(KEY), 3)[0][0]
    return jw.statistics(state)[f"normalize_{part}"]


STACKED = jw.pipe(Team(), jw.stack_agents(), jw.vectorize(2))


def test_a_normaliser_after_it_pools_the_living_agents_without_the_padding():
    env = jw.pipe(STACKED, jw.normalize_observation())
    pooled = moments(env)["observation/agents"]
    columns = [[0, 1, 10, 11, 12, 13], [20, 21, 22, 23]]
    assert_same(
        [pooled.mean, pooled.variance],
        [np.array([f(x) for x in columns]) for f in (np.mean, np.var)],
        1e-5,
    )
    observation = play(env, 1)[1].observation
    assert not observation["agents"][:, 0, 1].any() and observation["id"].dtype == bool
    returns = moments(jw.pipe(STACKED, jw.normalize_reward(0)), "reward")["reward"]
    assert returns.mean == pytest.approx(np.mean([1, 2, 4, 6]))


def test_one_before_it_keeps_the_agents_apart():
    env = jw.pipe(Team(), jw.vectorize(2), jw.normalize_observation(), jw.stack_agents())
    assert set(moments(env)) == {"observation/scout", "observation/base", "observation/weather"}
    assert play(env, 4)[4].observation["alive"].all()  # the next episode's


def test_the_agents_axis_is_followed_through_later_stages():
    moved = (
        jw.rename({"agents": "own"}),
        jw.frame_stack(3),
        jw.normalize_observation(),
    )
    own = moments(jw.pipe(STACKED, *moved))["observation/own"]
    assert own.count.tolist() == [[12, 8]] * 3
    assert [x.path for x in jw.pipe(STACKED, jw.flatten_observation()).spec.agent_axes] == [
        "reward"
    ]


def test_arrays_are_the_agents_own_as_told():
    def build(**facts):
        env = Script(
            lambda t: {"grid": np.ones((2, 2)), "view": np.ones((2, 3))}, action=jw.Box(shape=2)
        )
        env.spec = env.spec.replace(agents=["a", "b"], **facts)
        return jw.pipe(env, jw.stack_agents()).spec

    told = build(agent_fields=["view"])
    assert (told.observation["agents"].shape, told.reward.shape) == ((2, 3), (2,))
    assert "grid" in told.observation and "grid" in build().observation["agents"]


@pytest.mark.parametrize(
    ("env", "message"), [(Script(), "needs several agents"), (STACKED, "stacked already")]
)
def test_what_cannot_be_stacked_is_refused(env, message):
    with pytest.raises(ValueError, match=message):
        jw.pipe(env, jw.stack_agents())


@pytest.mark.parametrize(
    "stage",
    [
        jw.add_noise(0.01),
        jw.map_observation(lambda x: x + 1, fields="agents"),
        jw.rescale_observation(-1, 1, fields="agents"),
        jw.frame_stack(2, axis=-1),
        jw.select("agents"),
    ],
)
def test_no_stage_between_puts_padding_or_the_dead_into_the_statistics(stage):
    env = jw.pipe(STACKED, stage, jw.normalize_observation())
    assert moments(env)["observation/agents"].count[-2:].tolist() == [12, 8]
    assert not play(env, 0)[0].observation["agents"][:, 0, -1].any()


def test_every_agent_is_alive_when_the_next_episode_of_a_trial_starts():
    step = play(jw.pipe(Team(), jw.trials(2), jw.stack_agents()), 4)[4]
    assert step.info["inner_done"] and step.observation["alive"].all()


@pytest.mark.parametrize(
    ("stage", "message"),
    [(jw.frame_stack(2), "along a first axis"), (jw.frame_stack(2, -1), "lost the action mask")],
)
@pytest.mark.parametrize("told", [None, ["view"]])
def test_what_an_earlier_stage_has_hidden_is_not_made_up(stage, message, told):
    seen = {"view": np.ones((2, 3)), "legal": np.eye(2, dtype=bool)}
    env = Script(lambda t: seen, action=jw.Discrete(2, (2,)))
    env.spec = env.spec.replace(agents=["a", "b"], action_mask="legal", agent_fields=told)
    with pytest.raises(ValueError, match=message):
        jw.pipe(env, stage, jw.stack_agents())
