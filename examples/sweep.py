"""How much observation noise can CartPole take? Every noise and seed is in one compiled program.

The noise is a tunable that each run sets at its reset. Sticky actions are a second, which a hook
anneals to zero between updates.
"""

import argparse

import jax
import jax.numpy as jnp

import jaxwrap as jw
from examples import ppo

CONFIG = ppo.Config(num_updates=100, learning_rate=1e-3, gamma=0.98)
NOISES, NUM_SEEDS, STICKY = [0.0, 0.1, 0.2, 0.4], 3, 0.25


def main(updates: int, seed: int) -> None:
    config = CONFIG._replace(num_updates=updates)
    env = jw.pipe(
        jw.make("CartPole-v1"),
        jw.add_noise(jw.tunable("noise", 0.0)),
        jw.sticky_action(jw.tunable("sticky", 0.0)),
    )
    env = ppo.prepare(env, config)

    def anneal(count, state, steps):
        count += 1
        return count, jw.tune(state, sticky=STICKY * (1 - count / updates))

    def run(noise, key):
        key, test_key = jax.random.split(key)
        start = {"noise": noise, "sticky": STICKY}
        trained = ppo.train(env, key, config, tuned=start, hook=anneal, notes=0)
        score = ppo.evaluate(env, test_key, config, trained, tuned={"noise": noise})
        random = jw.evaluate(env, None, test_key, statistics=trained.statistics)
        return score["episode_return"], random["episode_return"]

    sweep = jax.jit(jax.vmap(jax.vmap(run, (None, 0)), (0, None)))
    scores, random = sweep(jnp.array(NOISES), jax.random.split(jax.random.key(seed), NUM_SEEDS))
    print(f"random     {random.mean():8.1f}")
    for noise, row in zip(NOISES, scores.tolist()):
        print(f"noise {noise:<5}" + "".join(f"{score:8.1f}" for score in row))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=CONFIG.num_updates)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
