import functools
import sys
from contextlib import redirect_stderr, redirect_stdout

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.suites.support import (
    QUICKLY,
    assert_checkpoints,
    assert_legal,
    assert_same,
    assert_says_how_to_install,
    assert_suggests,
    batched_rollout,
    default_config,  # noqa: F401
    ending,
    side_by_side,
)

# The import replaces both streams, and fixes the dtypes of SMAX's constants.
with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr), jax.enable_x64(False):
    import jaxmarl
    from jaxmarl.wrappers.baselines import LogWrapper

MPE = "MPE_simple_speaker_listener_v4"
OPTIONS = {
    MPE: {},
    "overcooked": {"max_steps": 5},
    "SMAX": {"num_allies": 2, "num_enemies": 1, "max_steps": 39},
    "coin_game": {"num_inner_steps": 2, "num_outer_steps": 2},
}
WEST, STOP = 3, 4


def walk_into_the_wall(key, observation, walkers):
    """In SMAX, the wall kills the first `walkers` allies. Everyone else stands still."""
    agents = enumerate(["ally_0", "ally_1"])
    return {agent: jnp.where(i < walkers, WEST, STOP) for i, agent in agents} | {"enemy_0": STOP}


@functools.cache
def player(name):
    own = jaxmarl.make(name, **OPTIONS[name])

    def masked(observation, state):
        masks = {"action_mask": own.get_avail_actions(state)} if name == "SMAX" else {}
        return observation | masks

    def reset(key):
        observation, state = own.reset(key)
        return state, masked(observation, state)

    def step(key, state, action):
        observation, state, *rest = own.step_env(key, state, dict(action))
        return state, (masked(observation, state), *rest)

    env = jw.make(f"jaxmarl/{name}", **OPTIONS[name])
    return side_by_side(env, reset, step, 41, walk_into_the_wall if name == "SMAX" else None)


@pytest.mark.parametrize(
    ("name", "length"), [(MPE, 26), ("overcooked", 5), ("SMAX", 40), ("coin_game", 4)]
)
def test_steps_as_jaxmarl_does(name, length):
    first, steps, own_first, (observation, reward, dones, info) = episode = player(name)()
    assert_same(first.observation, own_first)
    shared = -1 if name == "coin_game" else None  # its own last observation is of a new game
    assert_same(*jax.tree.map(lambda x: x[:shared], (steps.observation, observation)))
    assert_same(steps.reward, reward)
    assert_same({name: steps.info[name] for name in info}, info)
    assert_same(steps.done, dones["__all__"])
    assert ending(episode) == ("truncated", length)
    assert jw.make(f"jaxmarl/{name}", **OPTIONS[name]).spec.max_steps == length
    assert all(done[-1] and not done[:-1].any() for done in steps.info["agent_done"].values())
    assert not np.any(list(steps.info["agent_terminated"].values()))


def test_one_agent_can_end_before_the_others():
    _, steps, _, (_, _, dones, _) = episode = player("SMAX")(mode=1)
    dones.pop("__all__")
    assert_same(steps.info["agent_terminated"], dones)
    assert [flags[-1] for flags in steps.info["agent_terminated"].values()] == [True, False, False]
    assert ending(episode) == ("truncated", 40)


def test_a_lost_battle_terminates():
    episode = player("SMAX")(mode=2)
    assert ending(episode)[0] == "terminated"
    assert all(flags[-1] for flags in episode.steps.info["agent_terminated"].values())


def test_agents_keep_their_order():
    steps = player(MPE)().steps
    for by_agent in steps.observation, steps.reward, steps.info["agent_done"]:
        assert list(by_agent) == ["speaker_0", "listener_0"]
    observation = player("SMAX")().first.observation
    assert list(observation) == ["ally_0", "ally_1", "enemy_0", "world_state", "action_mask"]
    assert observation["action_mask"]["ally_0"].dtype == bool


def test_hanabi_has_its_legal_moves():
    spec = jw.make("jaxmarl/hanabi").spec
    assert spec.observation["action_mask"]["agent_1"].shape == (spec.action["agent_1"].n,)
    assert list(spec.reward) == ["agent_0", "agent_1"]
    assert (spec.action_mask, spec.max_steps) == ("action_mask", None)


def test_numbered_agents_get_their_actions(key):
    env = jw.make("jaxmarl/storm_2p")
    state, _ = jax.eval_shape(env.reset, key)
    program = jax.make_jaxpr(lambda action, state: env.step(key, state, action))
    traced = program({0: 0, 1: 0}, state).jaxpr
    _, used = jax.interpreters.partial_eval.dce_jaxpr(traced, True)
    assert used[:2] == [True, True]


def test_batched_rollout():
    trajectory = batched_rollout(jw.make("jaxmarl/switch_riddle"), 60)
    assert_same(trajectory.terminated, trajectory.reward["agent_0"] != 0)
    assert trajectory.terminated.any() and trajectory.truncated.any()


def test_wrappers_are_refused():
    with pytest.raises(TypeError, match="LogWrapper"):
        jw.from_jaxmarl(LogWrapper(jaxmarl.make("switch_riddle")))


def test_mabrax_must_not_reset_itself():
    with pytest.raises(ValueError, match="auto_reset=False"), pytest.deprecated_call():
        jw.make("jaxmarl/hopper_3x1", auto_reset=True)


def test_random_actions_are_legal():
    env = jw.make("jaxmarl/SMAX", **OPTIONS["SMAX"] | {"max_steps": 3})
    assert env.spec.agents == ("ally_0", "ally_1", "enemy_0")
    assert_legal(batched_rollout(env, 6))


@pytest.mark.parametrize("name", ["coin_game", "storm_2p"])
def test_the_last_observation_is_of_the_game_that_ended(name, key):
    env = jw.make(f"jaxmarl/{name}", num_inner_steps=1, num_outer_steps=1)
    longer = jaxmarl.make(name, num_inner_steps=2, num_outer_steps=1)

    def both(key):
        state, action = env.reset(key)[0], env.sample_action(key)
        own_action = tuple(action.values()) if 0 in action else dict(action)
        own = longer.step_env(key, env.unwrap(state), own_action)[0]
        return env.step(key, state, action)[1], own

    step, own = jax.jit(both, compiler_options=QUICKLY)(key)
    assert step.truncated and not step.terminated
    assert_same(step.observation, own)


def test_jaxnav_has_no_mask():
    spec = jw.make("jaxmarl/jaxnav", num_agents=1, act_type="Discrete").spec
    assert list(spec.observation) == ["agent_0"]
    assert (spec.action_mask, spec.max_steps) == (None, 500)


def test_an_overridden_step_is_refused():
    class Quiet(jaxmarl.environments.SwitchRiddle):
        def step(self, key, state, actions):
            return *super().step(key, state, actions)[:4], {}

    with pytest.raises(TypeError, match=r"Quiet overrides step.*override step_env"):
        jw.from_jaxmarl(Quiet())


def test_a_scenario_object_is_not_saved():
    env = jw.make("jaxmarl/SMAX", scenario=jaxmarl.environments.smax.map_name_to_scenario("3m"))
    with pytest.raises(ValueError, match=r"cannot save the Scenario.*@jw\.register"):
        jw.to_config(env)


def test_checkpoints(tmp_path):
    assert_checkpoints(jw.make("jaxmarl/MPE_simple_v3"), tmp_path)


def test_unknown_name():
    assert_suggests("jaxmarl/smax", "SMAX")


def test_missing_suite(monkeypatch):
    assert_says_how_to_install(monkeypatch, "jaxmarl/SMAX", "jaxmarl")
