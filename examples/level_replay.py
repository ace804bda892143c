"""A curriculum: CartPole's poles are drawn by weights, which follow where the agent fails.

The weights are a tunable. Each step's `info` names its level, and a hook scores the levels from the
episodes that ended. The same program trains on uniform draws too, to compare.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np

import jaxwrap as jw
from examples import ppo

CONFIG = ppo.Config(num_envs=64, num_steps=32, num_updates=400, learning_rate=1e-3, gamma=0.99)
LENGTHS, LIMIT, NUM_SEEDS = np.geomspace(0.05, 6.4, 8), 500, 8
UNIFORM = np.full(len(LENGTHS), 1 / len(LENGTHS))


@jw.register
def draw_level(weights):
    def draw(key, params):
        level = jax.random.choice(key, len(LENGTHS), p=weights)
        length = jnp.asarray(LENGTHS)[level]
        return params.replace(length=length, polemass_length=params.masspole * length), level

    return jw.randomize(draw, into="info/level")


def rescore(shortfall, steps):
    """Move each level's score towards the share of the best return that its episodes missed."""
    ended = jax.nn.one_hot(steps.info["level"], len(LENGTHS)) * steps.done[..., None]
    missed = 1 - steps.info["episode_return"][..., None] / LIMIT
    # The old score counts as ten episodes, so a level that was not played keeps it.
    return (10 * shortfall + (ended * missed).sum((0, 1))) / (10 + ended.sum((0, 1)))


def weights_for(shortfall, replay):
    priority = shortfall**2 + 1e-6
    return replay * priority / priority.sum() + (1 - replay) * UNIFORM


def main(updates: int, seed: int) -> None:
    config = CONFIG._replace(num_updates=updates)
    levels = draw_level(jw.tunable("weights", UNIFORM))
    env = ppo.prepare(jw.pipe(jw.make("CartPole-v1"), levels, jw.time_limit(LIMIT)), config)

    def run(replay, key):
        def reweigh(shortfall, state, steps):
            shortfall = rescore(shortfall, steps)
            return shortfall, jw.tune(state, weights=weights_for(shortfall, replay))

        def score(weights):
            tuned = {"weights": weights}
            random = jw.evaluate(env, None, test_key, statistics=trained.statistics, tuned=tuned)
            learnt = ppo.evaluate(env, test_key, config, trained, tuned=tuned)
            return random["episode_return"], learnt["episode_return"]

        key, test_key = jax.random.split(key)
        trained = ppo.train(env, key, config, hook=reweigh, notes=jnp.ones(len(LENGTHS)))
        return *jax.vmap(score)(jnp.eye(len(LENGTHS))), weights_for(trained.notes, replay)

    both = jax.jit(jax.vmap(jax.vmap(run, (None, 0)), (0, None)))
    results = both(jnp.array([0.0, 0.8]), jax.random.split(jax.random.key(seed), NUM_SEEDS))
    (random, _), (uniform, replayed), (_, weights) = (np.mean(x, 1) for x in results)
    for name, row in {"pole length": LENGTHS, "last weights": weights}.items():
        print(f"{name:14}" + "".join(f"{x:7.2f}" for x in row))
    for name, row in {"random": random, "uniform": uniform, "replayed": replayed}.items():
        print(f"{name:14}" + "".join(f"{x:7.0f}" for x in row))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=CONFIG.num_updates)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
