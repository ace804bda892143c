"""Recurrent PPO on Craftax-Classic, with the share of episodes that reach each achievement."""

import argparse

import jax

import jaxwrap as jw
from examples import ppo

CONFIG = ppo.Config(
    num_envs=64,
    num_steps=32,
    num_updates=200,
    num_epochs=2,
    num_minibatches=4,
    learning_rate=2e-3,
    gamma=0.99,
    gae_lambda=0.8,
    entropy_bonus=0.01,
    width=128,
    recurrent=True,
)


def main(updates: int, seed: int) -> None:
    config = CONFIG._replace(num_updates=updates)
    env = jw.pipe(
        jw.make("craftax/Craftax-Classic-Symbolic-v1"),
        jw.record_episodes(info={"Achievements": "last"}),
        jw.vectorize(config.num_envs),
        jw.normalize_reward(config.gamma),
    )
    key, test_key = jax.random.split(jax.random.key(seed))
    trained = ppo.train(env, key, config)
    scores = [
        jw.evaluate(env, None, test_key, statistics=trained.statistics),
        ppo.evaluate(env, test_key, config, trained, greedy=False),
    ]
    print(f"{'':36}  random trained")
    print(f"{'return':36}" + "".join(f"{score['episode_return']:8.2f}" for score in scores))
    for name in scores[0]["episode_info"]:
        print(f"{name:36}" + "".join(f"{score['episode_info'][name]:7.0f}%" for score in scores))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=CONFIG.num_updates)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
