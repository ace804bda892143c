"""Learning to learn: recurrent PPO finds the best arm of a bandit that it has never seen.

`jw.randomize` hides the best arm anew for each trial, and `jw.trials` makes many pulls of it one
episode. Payouts are noisy, so an agent that knows only its last pull keeps leaving the best arm.
"""

import argparse

import jax
import jax.numpy as jnp

import jaxwrap as jw
from examples import ppo

ARMS, PULLS = 4, 32
CONFIG = ppo.Config(
    num_envs=128, num_steps=PULLS, num_updates=200, num_minibatches=4, entropy_bonus=0.01, width=32
)


class Bandit(jw.Env):
    """An episode is one pull, and shows nothing. The params are each arm's chance of paying."""

    spec = jw.Spec(observation={}, action=jw.Discrete(ARMS))
    default_params = jnp.full(ARMS, 0.2)

    def reset(self, key, params=None):
        return (), jw.TimeStep({})

    def step(self, key, state, action, params=None):
        paid = jax.random.bernoulli(key, params[action])
        return (), jw.TimeStep({}, paid.astype("float32"), terminated=True)


def hide_best_arm(key, chances):
    return chances.at[jax.random.randint(key, (), 0, ARMS)].set(0.7)


def bandits() -> jw.Pipeline:
    return jw.pipe(
        Bandit(),
        jw.randomize(hide_best_arm),
        jw.trials(PULLS),
        jw.last_action(),
        jw.expand_as("reward", like="reward", into="observation/last_reward"),
    )


def main(updates: int, seed: int) -> None:
    config, task = CONFIG._replace(num_updates=updates), bandits()
    env, test_env = ppo.prepare(task, config), ppo.prepare(task, config._replace(num_envs=4096))
    key, test_key = jax.random.split(jax.random.key(seed))
    for name, recurrent in {"memoryless": False, "recurrent": True}.items():
        config = config._replace(recurrent=recurrent)
        trained = ppo.train(env, key, config)
        score = ppo.evaluate(test_env, test_key, config, trained)
        print(f"{name:12}{score['episode_return']:6.1f}")
    random = jw.evaluate(test_env, None, test_key, statistics=trained.statistics)
    print(f"{'random':12}{random['episode_return']:6.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=CONFIG.num_updates)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
