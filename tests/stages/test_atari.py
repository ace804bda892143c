import ale_py
import cv2
import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from benchmarks.atari_sweep import first_difference
from jaxwrap.suites.emulator import switched_on
from tests.suites.support import assert_checkpoints
from tests.support import assert_same, play

gym.register_envs(ale_py)


def emulator(game):
    return gym.make(f"ALE/{game}-v5", frameskip=1, repeat_action_probability=0)


def test_the_adapter_is_the_emulator_frame_for_frame(key):
    ours, theirs = jw.make("ale/Breakout"), emulator("Breakout")
    actions = np.random.default_rng(0).integers(0, 4, 300)
    start, *steps = play(ours, actions)
    assert_same(start.observation, theirs.reset(seed=0)[0])
    for step, action in zip(steps, actions):
        screen, reward, terminated, _, info = theirs.step(action)
        assert_same(
            [step.observation, step.reward, step.terminated, step.info["lives"]],
            [screen, reward, terminated, info["lives"]],
        )
    assert steps[-1].info["lives"] < 5


def test_a_step_is_pure_and_sticky_actions_come_from_the_key(key):
    env = jw.pipe(jw.make("ale/Pong", repeat_action_probability=0.5), jw.vectorize(16))
    state, _ = env.reset(key)
    once, again = (env.step(key, state, np.full(16, 2)) for _ in range(2))
    assert_same(once, again)
    assert set(env.unwrap(once[0]).last_action.tolist()) == {0, 2}


@pytest.mark.parametrize(
    ("game", "fire"), [("Breakout", True), ("Pong", True), ("MsPacman", False)]
)
def test_preprocessing_matches_gymnasium(game, fire):
    raw = emulator(game)
    theirs = gym.wrappers.AtariPreprocessing(raw, noop_max=0, terminal_on_life_loss=True)
    ours = jw.pipe(jw.make(f"ale/{game}"), jw.atari_preprocessing(noop_max=0), jw.vectorize(2))

    def begin_life():
        """Gymnasium presses no FIRE, and shows a stale frame after a lost life."""
        for action in (1, 2) if fire else ():
            raw.step(action)
        gray = raw.unwrapped.ale.getScreenGrayscale()
        return cv2.resize(gray, (84, 84), interpolation=cv2.INTER_AREA)

    actions = np.random.default_rng(0).integers(
        0, raw.action_space.n, 220 if game == "MsPacman" else 70
    )
    start, *steps = play(ours, np.stack([actions, 0 * actions], 1))
    theirs.reset(seed=0)
    assert abs(start.observation[0, ..., 0] - begin_life().astype(int)).max() <= 1
    lives_lost = 0
    for step, action in zip(steps, actions):
        frame, reward, life_lost, *_ = theirs.step(action)
        assert (step.reward[0], step.info["life_lost"][0], step.done[0]) == (
            reward,
            life_lost,
            False,
        )
        if life_lost:
            frame, lives_lost = begin_life(), lives_lost + 1
        if fire or not life_lost:
            assert abs(step.observation[0, ..., 0] - frame.astype(int)).max() <= 1
    assert lives_lost or game == "Pong"


class Game(jw.Env):
    """Loses a life in frame 4, pays 1 a frame, and keeps its actions as decimal digits."""

    spec = jw.Spec(jw.Box(shape=(4, 4, 3), dtype="uint8"), jw.Discrete(4))

    def __init__(self, meanings):
        self.action_meanings = meanings

    def reset(self, key, params=None):
        return (0, 0), jw.TimeStep(jnp.zeros((4, 4, 3), "uint8"), info={"lives": 3})

    def step(self, key, state, action, params=None):
        t = state[0] + 1
        screen = jnp.full((4, 4, 3), t, "uint8")
        return (t, 10 * state[1] + action), jw.TimeStep(screen, 1, info={"lives": 3 - (t >= 4)})


@pytest.mark.parametrize(
    ("meanings", "actions"), [(("NOOP", "FIRE", "UP", "DOWN"), 123312), ((), 3333)]
)
def test_any_env_that_reports_lives(key, meanings, actions):
    env = jw.pipe(
        Game(meanings), jw.atari_preprocessing(5, noop_max=0, screen_size=2), jw.autoreset()
    )
    state, step = env.step(key, env.reset(key)[0], 3)
    assert env.unwrap(state)[1] == actions and not step.done
    assert step.reward == step.info["num_env_frames"] == 4


def test_unknown_games_get_near_misses():
    with pytest.raises(ValueError, match="did you mean SpaceInvaders"):
        jw.make("ale/space_invaders")


@pytest.mark.parametrize("game", ["Combat", "Joust", "MazeCraze", "Warlords"])
def test_games_that_ale_cannot_load_are_refused(game):
    with pytest.raises(ValueError, match=f"cannot run {game} for one player"):
        jw.make(f"ale/{game}")


@pytest.mark.parametrize("game", ["Breakout", "MsPacman", "Seaquest"])
def test_games_that_take_turns_on_the_emulator_are_exact(game):
    assert first_difference(game) is None


@pytest.mark.parametrize("game", ["Qbert", "TicTacToe3D"])
def test_games_that_would_corrupt_each_other_are_refused(game):
    assert first_difference(game) is not None
    with pytest.raises(ValueError, match=r"no pure env.*num_envs="):
        jw.make(f"ale/{game}")


def test_a_game_with_no_noop_idles_all_the_same(key):
    env = jw.make("ale/Backgammon")
    assert env.action_meanings[0] == "FIRE"
    ours, theirs = jw.pipe(env, jw.atari_preprocessing()), switched_on("backgammon")
    state = ours.unwrap(ours.reset(key)[0])
    for _ in range(int(state.frame)):
        theirs.act(ale_py.Action.NOOP)
    assert np.asarray(state.emulator).tobytes() == theirs.cloneState().serialize()
    with pytest.raises(ValueError, match="no NOOP"):
        jw.pipe(env, jw.record_episodes(), jw.noop_reset())


@pytest.mark.parametrize("gray", [True, False])
def test_playing_frames_in_one_call_changes_nothing(gray, key):
    game = jw.make("ale/Breakout", repeat_action_probability=0.25, max_frames=450)

    def run(*between):
        preprocessing = jw.atari_preprocessing(noop_max=0, grayscale=gray, fire=False)
        env = jw.pipe(game, *between, preprocessing, jw.autoreset())
        keep = "next_observation", "reward", "truncated", "info", "state"
        return jw.rollout(env, None, key, *env.reset(key), 120, keep=keep)[1]

    steps = run()
    assert_same(steps, run(jw.Transform()))
    assert steps.truncated.any() and steps.info["life_lost"].any()
    assert steps.info["num_env_frames"].min() < 4


def test_the_limit_and_checkpoints(tmp_path):
    env = jw.make("ale/Pong", max_frames=9)
    assert env.spec.max_steps == 9
    assert_checkpoints(env, tmp_path)


def test_episodic_life_agrees_with_the_emulators_own_vector_env(key):
    theirs = ale_py.AtariVectorEnv(
        "breakout",
        1,
        frameskip=1,
        stack_num=1,
        maxpool=False,
        noop_max=0,
        use_fire_reset=False,
        reward_clipping=False,
        repeat_action_probability=0,
        life_loss_info=True,  # its episodic_life would restart the whole game
        autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
    )
    ours = jw.pipe(jw.make("ale/Breakout"), jw.episodic_life(), jw.autoreset())
    keep = "action", "reward", "terminated", "info"
    _, steps = jw.rollout(ours, None, key, *ours.reset(key), 1500, keep=keep)
    end = int(steps.info["game_over"].argmax()) + 1
    theirs.reset(seed=0)
    results = [theirs.step(np.array([action]))[1:3] for action in np.asarray(steps.action[:end])]
    assert_same([steps.reward[:end], steps.terminated[:end]], list(np.array(results)[..., 0].T))
    assert steps.terminated[:end].sum() == 5 and steps.info["lives"][end] == 5
