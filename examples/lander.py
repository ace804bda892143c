"""The same PPO on a simulator outside JAX: Gymnasium's LunarLander, in Box2D."""

import argparse

import jax

import jaxwrap as jw
from examples import ppo

CONFIG = ppo.Config(num_steps=128, gamma=0.995, entropy_bonus=0.01)


def main(task: str, updates: int, seed: int) -> None:
    config = CONFIG._replace(num_updates=updates)
    env = ppo.prepare(jw.make(task, num_envs=config.num_envs), config)
    key, test_key = jax.random.split(jax.random.key(seed))
    trained = ppo.train(env, key, config)
    random = jw.evaluate(env, None, test_key, statistics=trained.statistics)
    print(f"random   {random['episode_return']:8.1f}")
    print(f"trained  {ppo.evaluate(env, test_key, config, trained)['episode_return']:8.1f}")
    env.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", default="gymnasium/LunarLander-v3", help="a simulator")
    parser.add_argument("--updates", type=int, default=CONFIG.num_updates)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
