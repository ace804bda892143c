"""ale-py's vector env and EnvPool, beside the same envs driven from Python."""

import ale_py
import envpool
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw
from tests.simulators.support import assert_like_separate_envs, random_play
from tests.support import assert_same


class Alone(gym.Env):
    """A vector env of one that resets in the next step, as a plain env."""

    def __init__(self, build):
        self.build, self.action_space = build, build(0).single_action_space

    def reset(self, *, seed=None, options=None):
        if seed is None:
            observation, *_ = self.env.step(np.zeros((1, *self.action_space.shape), "int32"))
        else:
            self.env = self.build(seed)
            observation, _ = self.env.reset(seed=seed if hasattr(self.env, "ale") else None)
        return observation[0], {}

    def step(self, action):
        return jax.tree.map(lambda x: x[0], self.env.step(np.array([action])))


def breakout(num_envs=1, **options):
    return ale_py.AtariVectorEnv("breakout", num_envs, reward_clipping=False, **options)


@pytest.mark.parametrize("limit", [108_000, 150])
def test_atari_is_ale_pys_own_with_the_info_of_the_game_that_ended(limit):
    env = jw.make("ale/Breakout", num_envs=2, max_frames=limit)
    seed, steps = random_play(env, 300 if limit > 150 else 80)
    alone = Alone(lambda seed: breakout(max_num_frames_per_episode=limit))
    names = "lives", "frame_number", "episode_frame_number"
    entries = {name: lambda info, name=name: info[name] for name in names}
    assert_like_separate_envs(steps, seed, [alone] * 2, entries)
    assert (steps.terminated if limit > 150 else steps.truncated).any(0).all()
    assert env.spec.max_steps == -(-limit // 4)


def test_lives_are_episodes_and_totals_are_of_whole_games_unclipped():
    env = jw.make("ale/SpaceInvaders", num_envs=1)
    env = jw.pipe(env, jw.record_episodes(), jw.episodic_life(), jw.clip_reward(-1, 1))
    seed, steps = random_play(env, 900)
    theirs = ale_py.AtariVectorEnv("space_invaders", 1, life_loss_info=True, reward_clipping=False)
    theirs.reset(seed=seed)
    end = steps.info["game_over"].argmax() + 1
    results = [theirs.step(action)[:3] for action in steps.action[:end]]
    observation, reward, terminated = map(np.array, zip(*results))
    assert_same([steps.next_observation[:end], steps.terminated[:end]], [observation, terminated])
    assert_same(steps.observation[1:end], observation[:-1])
    assert terminated.sum() == 3 and reward.max() > steps.reward.max() == 1
    assert jw.episode_stats(steps, first_only=True)["episode_return"] == reward.sum()


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_ale_pys_vector_env_as_an_object(mode, key):
    env = jw.from_gymnasium(breakout(2, autoreset_mode=mode, max_num_frames_per_episode=40))
    state, first = env.reset(key)
    with pytest.raises(ValueError, match="4 is not an action"):  # its threads would hang
        env.step(key, state, jnp.array([0, 4]))
    (state, step, _), steps = jw.rollout(env, None, key, state, first, 15)
    assert steps.truncated[9].all() and steps.done.sum() == 2
    _, after = env.reset_where(key, state, step, [False, True])
    assert_same(after.observation, jnp.stack([step.observation[0], first.observation[1]]))


def test_an_end_with_no_reset_is_refused():
    env = jw.from_gymnasium(breakout(autoreset_mode="SameStep", life_loss_info=True))
    with pytest.raises(ValueError, match=r"add jw.episodic_life\(\)"):
        random_play(env, 100)


@pytest.mark.parametrize(("name", "as_object"), [("CartPole-v1", True), ("HalfCheetah-v4", False)])
def test_envpool_is_seeded_by_the_key_and_ignores_no_action(name, as_object):
    def pool(seed, num_envs=1):
        return envpool.make_gymnasium(name, num_envs=num_envs, seed=seed, max_episode_steps=20)

    if as_object:
        env = jw.from_gymnasium(pool(7, 3))
    else:
        env = jw.make(f"envpool/{name}", num_envs=3, max_episode_steps=20)
    seed, steps = random_play(env, 70)
    env.close()
    entries = {"elapsed_step": lambda info: info["elapsed_step"]}
    assert_like_separate_envs(steps, seed, [Alone(pool)] * 3, entries)
    assert steps.truncated.any() and steps.terminated.any() == as_object


def test_envpools_lives_go_on_with_the_game():
    with pytest.raises(ValueError, match=r"add jw.episodic_life\(\)"):
        jw.make("envpool/Breakout-v5", episodic_life=True)
    _, steps = random_play(jw.pipe(jw.make("envpool/Breakout-v5"), jw.episodic_life()), 150)
    assert steps.info["lives"][steps.done][:2].tolist() == [4, 3]


def test_a_pool_with_no_time_limit_has_no_max_steps():
    assert jw.make("envpool/Blackjack-v1").spec.max_steps is None
