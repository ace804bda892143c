"""`stack_agents` on the suites. JAXWRAP_JAXMARL names other JaxMARL envs to compare."""

import os
import sys
from contextlib import redirect_stderr, redirect_stdout

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.suites.support import QUICKLY, default_config  # noqa: F401

with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr), jax.enable_x64(False):
    import jaxmarl
    from jaxmarl.wrappers.baselines import CTRolloutManager

NAMES = ["MPE_simple_speaker_listener_v4", "HeuristicEnemySMAX"]
if os.environ.get("JAXWRAP_JAXMARL"):
    NAMES = os.environ["JAXWRAP_JAXMARL"].split(",")


@pytest.mark.parametrize("name", NAMES)
def test_it_pads_and_masks_as_jaxmarls_own_manager(name, key):
    manager = CTRolloutManager(jaxmarl.make(name), batch_size=1)
    env = jw.pipe(jw.make(f"jaxmarl/{name}"), jw.stack_agents())

    def theirs(observation, state):
        masks = manager.get_valid_actions(jax.tree.map(lambda x: jnp.asarray(x)[None], state))
        return [
            jnp.stack([x[agent].ravel() for agent in manager.agents]) for x in (observation, masks)
        ]

    def ours(seen):
        own = seen["agents"].reshape(len(manager.agents), -1)
        return [jnp.concatenate([own, seen["id"]], axis=1), seen["action_mask"]]

    def run(key):
        (state, first), (seen, own_state) = env.reset(key), manager.wrapped_reset(key)
        start = ours(first.observation), theirs(seen, own_state)
        action = env.sample_action(key, first.observation)
        seen, own_state, reward, *_ = manager.wrapped_step(
            key, own_state, dict(zip(manager.agents, action))
        )
        step = env.step(jax.random.split(key)[0], state, action)[1]  # their step splits its key
        rewards = step.reward, jnp.stack([reward[agent] for agent in manager.agents])
        return start, (ours(step.observation), theirs(seen, own_state)), rewards

    for got, expected in jax.jit(run, compiler_options=QUICKLY)(key):
        for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
            np.testing.assert_allclose(np.float32(a), np.float32(b), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "own", "shared"),
    [("LevelBasedForaging-v0", (2, 12), "step_count"), ("Cleaner-v0", (3, 2), "grid")],
)
def test_jumanjis_arrays(name, own, shared):
    spec = jw.pipe(jw.make(f"jumanji/{name}"), jw.stack_agents()).spec
    assert spec.observation["agents"].shape == own and shared in spec.observation
    assert spec.reward.shape == spec.action.shape == spec.observation["action_mask"].shape[:1]


def test_a_fleet_of_vehicles_is_a_team():
    spec = jw.pipe(jw.make("jumanji/MultiCVRP-v0"), jw.stack_agents()).spec
    assert list(spec.observation["agents"]) == ["vehicles"] and spec.reward.shape == (2,)


def test_players_who_take_turns_are_refused():
    with pytest.raises(ValueError, match="take turns"):
        jw.pipe(jw.make("pgx/tic_tac_toe"), jw.stack_agents())
