"""Q-learning on real Atari in the style of PQN: Q(λ) and layer norm, with no replay or target net.

The learner sees an episode for each life, and clipped rewards. The returns are of whole games.
"""

import argparse
import functools
import time
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.training.train_state import TrainState

import jaxwrap as jw


class Config(NamedTuple):
    num_envs: int = 32
    num_steps: int = 32
    num_updates: int = 20
    num_epochs: int = 2
    num_minibatches: int = 8
    learning_rate: float = 2.5e-4
    gamma: float = 0.99
    q_lambda: float = 0.65
    exploring_share: float = 0.1
    """The part of the run over which epsilon falls from 1."""


CONFIG = Config()


class QNetwork(nn.Module):
    num_actions: int

    @nn.compact
    def __call__(self, frames: jax.Array) -> jax.Array:
        x = jnp.moveaxis(frames, 1, -1) / 255
        for features, size, stride in (32, 8, 4), (64, 4, 2), (64, 3, 1):
            x = nn.relu(nn.LayerNorm()(nn.Conv(features, (size, size), stride, "VALID")(x)))
        x = nn.relu(nn.LayerNorm()(nn.Dense(512)(x.reshape(len(x), -1))))
        return nn.Dense(self.num_actions)(x)


def targets(steps: jw.Trajectory, after: jax.Array, config: Config) -> jax.Array:
    """Q(λ) returns, from the best value of each `next_observation`."""

    def back(later: jax.Array, now: tuple) -> tuple[jax.Array, jax.Array]:
        reward, terminated, done, value = now
        value = jnp.where(done, value, value + config.q_lambda * (later - value))
        target = reward + config.gamma * jnp.where(terminated, 0, value)
        return target, target

    inputs = steps.reward, steps.terminated, steps.done, after
    return jax.lax.scan(back, after[-1], inputs, reverse=True)[1]


@functools.partial(jax.jit, static_argnames=("env", "config"))
def collect(
    env: jw.Pipeline,
    config: Config,
    key: jax.Array,
    epsilon: float,
    learner: TrainState,
    now: tuple,
) -> tuple[tuple, list[jax.Array], dict[str, Any]]:
    """Play on from `now`. Returns where that led, samples to learn from, and the games' totals."""
    q_values = functools.partial(learner.apply_fn, learner.params)

    def act(key: jax.Array, frames: jax.Array) -> jax.Array:
        coin_key, action_key = jax.random.split(key)
        explores = jax.random.bernoulli(coin_key, epsilon, env.batch_shape)
        return jnp.where(explores, env.sample_action(action_key), q_values(frames).argmax(-1))

    (state, step, _), steps = jw.rollout(env, jw.policy(act), key, *now, config.num_steps)
    after = jax.lax.map(q_values, steps.next_observation).max(-1)
    samples = steps.observation, steps.action, targets(steps, after, config)
    stats = jw.episode_stats(steps) | {"num_lives": steps.done.sum()}
    return (state, step), [jax.lax.collapse(x, 0, 2) for x in samples], stats


@jax.jit
def descend(learner: TrainState, samples: list[jax.Array], chosen: jax.Array) -> TrainState:
    frames, action, target = (x[chosen] for x in samples)

    def loss(weights: Any) -> jax.Array:
        value = learner.apply_fn(weights, frames)[jnp.arange(len(action)), action]
        return optax.l2_loss(value, target).mean()

    return learner.apply_gradients(grads=jax.grad(loss)(learner.params))


def improve(learner: TrainState, key: jax.Array, samples: list, config: Config) -> TrainState:
    # In Python, since on a CPU the gradient of a convolution is very slow inside a scan.
    for epoch_key in jax.random.split(key, config.num_epochs):
        order = jax.random.permutation(epoch_key, len(samples[0]))
        for chosen in order.reshape(config.num_minibatches, -1):
            learner = descend(learner, samples, chosen)
    return learner


def main(game: str, updates: int, seed: int) -> None:
    config = CONFIG
    env = jw.pipe(
        jw.make(f"ale/{game}", num_envs=config.num_envs),
        jw.record_episodes(),
        jw.episodic_life(),
        jw.clip_reward(-1, 1),
    )
    reset_key, weights_key, key = jax.random.split(jax.random.key(seed), 3)
    state, step = env.reset(reset_key)
    network = QNetwork(int(env.spec.action.n))
    learner = TrainState.create(
        apply_fn=network.apply,
        params=network.init(weights_key, step.observation),
        tx=optax.chain(optax.clip_by_global_norm(10), optax.radam(config.learning_rate)),
    )
    now, history, began = (state, step), [], time.perf_counter()
    for index, (play_key, shuffle_key) in enumerate(jax.random.split(key, (updates, 2))):
        epsilon = max(1 - index / (config.exploring_share * updates), 0.01)
        now, samples, stats = collect(env, config, play_key, epsilon, learner, now)
        learner = improve(learner, shuffle_key, samples, config)
        history.append(jax.device_get(stats))
    jax.block_until_ready(learner)
    rate = updates * config.num_steps * config.num_envs / (time.perf_counter() - began)
    env.close()

    games = sum(stats["num_episodes"] for stats in history)
    score = sum(x["episode_return"] * x["num_episodes"] for x in history if x["num_episodes"])
    print(f"lives lost        {sum(stats['num_lives'] for stats in history):8}")
    print(f"games             {games:8}")
    if games:
        print(f"return of a game  {score / games:8.1f}")
    print(f"steps per second  {rate:8.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", nargs="?", default="Breakout")
    parser.add_argument("--updates", type=int, default=CONFIG.num_updates)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
