"""Each example runs for a few steps, and its figures are what its task allows."""

import re
import runpy
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxwrap as jw
from examples import craftax, lander, level_replay, mappo, memory, pqn, sim_to_real, sweep


@pytest.fixture(autouse=True)
def quick_compilation(default_config):
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def printed(capfd):
    """Reads the rows of numbers that were printed, by their labels."""

    def read():
        sys.stdout.flush()  # importing JaxMARL puts the real one back
        text = capfd.readouterr().out.replace("%", "")
        assert "nan" not in text
        rows = re.findall(r"^(\S.*?)  +(-?\d.*)$", text, re.MULTILINE)
        return {label: np.array(numbers.split(), float) for label, numbers in rows}

    return read


@pytest.fixture
def command(monkeypatch):
    """Runs `python -m examples.<name>` in this process."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        monkeypatch.delitem(sys.modules, f"examples.{name}", raising=False)
        runpy.run_module(f"examples.{name}", run_name="__main__")

    return run


def shrink(monkeypatch, example, num_envs):
    config = example.CONFIG._replace(num_envs=num_envs, num_epochs=1, num_minibatches=2, width=8)
    monkeypatch.setattr(example, "CONFIG", config)


@pytest.mark.parametrize(
    "name",
    [
        "sweep",
        "memory",
        "craftax",
        "mappo",
        "level_replay",
        "cloning",
        "sim_to_real",
        "lander",
        "pqn",
    ],
)
def test_each_has_a_command_line(name, command, capsys):
    with pytest.raises(SystemExit, match="0"):
        command(name, "--help")
    assert "--updates" in capsys.readouterr().out


def test_ppo_beats_random_play(command, printed):
    command("ppo", "CartPole-v1", "--updates", "5")
    rows = printed()
    assert rows["trained"] > 2 * rows["random"] > 20


def test_the_same_ppo_learns_in_a_simulator(monkeypatch, printed):
    monkeypatch.setattr(lander, "CONFIG", lander.CONFIG._replace(num_steps=32))
    lander.main("gymnasium/CartPole-v1", updates=5, seed=0)
    rows = printed()
    assert rows["trained"] > 2 * rows["random"] > 20


def test_pqn_learns_from_lives_and_reports_games(monkeypatch, printed):
    config = pqn.Config(
        num_envs=1, num_steps=100, num_epochs=1, num_minibatches=1, exploring_share=1e9
    )
    monkeypatch.setattr(pqn, "CONFIG", config)
    pqn.main("Breakout", updates=3, seed=0)
    rows = printed()
    assert rows["lives lost"] // 5 == rows["games"] > 0


def test_q_lambda_bootstraps_through_a_time_out_but_not_a_termination():
    done, terminated = jnp.array([[0, 1, 0, 1], [0, 0, 0, 1]], bool)
    steps = jw.Trajectory(reward=jnp.ones(4), done=done, terminated=terminated)
    targets = pqn.targets(steps, jnp.full(4, 10.0), pqn.Config(gamma=0.5, q_lambda=0.5))
    assert targets.tolist() == [1 + (10 + 6) / 4, 6, 1 + (10 + 1) / 4, 1]


def test_each_noise_and_seed_of_the_sweep_is_a_run_of_its_own(monkeypatch, printed):
    shrink(monkeypatch, sweep, 8)
    sweep.main(updates=2, seed=0)
    rows = printed()
    scores = np.array([rows[f"noise {noise}"] for noise in sweep.NOISES])
    assert len(np.unique(scores, axis=0)) == 4 and len(np.unique(scores.T, axis=0)) == 3


def test_memory_scores_both_policies_over_whole_trials(monkeypatch, printed):
    shrink(monkeypatch, memory, 8)
    memory.main(updates=2, seed=0)
    rows = printed()
    assert abs(rows["random"] - 32 * (0.7 + 3 * 0.2) / 4) < 0.3
    assert all(32 * 0.2 < rows[name] < 32 * 0.7 for name in ("memoryless", "recurrent"))


def test_the_best_arm_lasts_for_a_trial_and_the_agent_sees_its_pay(key):
    env = jw.pipe(memory.bandits(), jw.vectorize(256))
    first_arm = jw.policy(lambda key, observation: jnp.zeros(256, int))
    _, steps = jw.rollout(env, first_arm, key, *env.reset(key), memory.PULLS)
    assert steps.done[-1].all() and not steps.done[:-1].any()
    assert (steps.next_observation["last_reward"] == steps.reward).all()
    assert steps.reward.sum(0).std() > 5  # under 3 if each pull had a new best arm


def test_craftax_reports_achievements_that_add_up_to_its_return(monkeypatch, printed):
    shrink(monkeypatch, craftax, 2)
    craftax.main(updates=1, seed=0)
    rows = printed()
    shares = np.array([row for name, row in rows.items() if name.startswith("Achievements/")])
    assert shares.shape == (22, 2)
    # Each achievement pays 1, and losing all health costs 0.9.
    np.testing.assert_allclose(shares.sum(0) / 100 - 0.9, rows["return"], atol=0.25)


@pytest.mark.parametrize(("task", "updates", "gain"), [("speaker", 15, 5), ("smax", 3, 0.05)])
def test_mappo_beats_random_play(task, updates, gain, monkeypatch, printed):
    monkeypatch.setattr(mappo, "TEST_ENVS", 64)
    mappo.main(task, updates, seed=0)
    rows = printed()
    assert rows["trained"] > rows["random"] + gain


def test_the_critic_of_spread_sees_every_agent():
    build, name, _ = mappo.TASKS["spread"]
    space = build(name).spec.observation
    assert (space["agents"].shape, space["world_state"].shape) == ((3, 18), (54,))


def test_level_replay_plays_the_levels_that_it_is_told_to(monkeypatch, printed):
    shrink(monkeypatch, level_replay, 16)
    monkeypatch.setattr(level_replay, "NUM_SEEDS", 2)
    level_replay.main(updates=2, seed=0)
    rows = printed()
    assert (np.diff(rows["random"]) > 0).all()  # a longer pole falls more slowly
    assert abs(rows["last weights"].sum() - 1) < 0.05


def test_a_level_is_scored_by_its_finished_episodes():
    info = {"level": jnp.array([[0, 1, 2]]), "episode_return": jnp.array([[500.0, 0.0, 500.0]])}
    steps = jw.Trajectory(done=jnp.array([[True, True, False]]), info=info)
    scores = level_replay.rescore(jnp.full(8, 0.5), steps)
    np.testing.assert_allclose(scores, [5 / 11, 6 / 11] + [0.5] * 6, rtol=1e-6)


def test_the_actor_of_sim_to_real_sees_sensors_and_its_critic_the_draw():
    sizes = jw.to_brax(sim_to_real.build()).observation_size
    assert sizes == {"state": (5 + 1,), "privileged_state": (5 + 4,)}


def test_braxs_ppo_trains_and_the_run_ends_with_a_gif(monkeypatch, printed, tmp_path):
    """On a pendulum, since MJX takes most of a minute to compile for the trainer."""

    class Filmed(jw.Wrapper):
        def render(self, state, camera):
            return np.full((2, 2, 3), state.time, np.uint8)

    def mass(key, params):
        drawn = jax.random.uniform(key, (1,), minval=0.5, maxval=1.5)
        return params.replace(m=drawn[0]), drawn

    env = jw.pipe(
        *(jw.make("Pendulum-v1"), Filmed, jw.time_limit(8), jw.delay_action((0, 2))),
        jw.randomize(mass, "observation/privileged_state"),
        jw.rename({"observation": "state"}),
    )
    for name, value in {"NUM_ENVS": 8, "EPISODE": 8, "build": lambda: env}.items():
        monkeypatch.setattr(sim_to_real, name, value)
    monkeypatch.setattr(jax, "device_put_replicated", None, raising=False)  # to take it out again
    sim_to_real.main(updates=1, seed=0, gif=tmp_path / "run.gif")
    rows = printed()
    assert list(rows) == ["step 0", "step 256"] and all(-130 < x < 0 for x in rows.values())
    with Image.open(tmp_path / "run.gif") as film:
        assert film.n_frames == 2
