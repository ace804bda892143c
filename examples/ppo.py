"""Proximal policy optimisation on `jw.rollout`, as one compiled program.

    env = prepare(jw.make("CartPole-v1"), config)
    trained = train(env, key, config)
    score = evaluate(env, key, config, trained)["episode_return"]

Both `train` and `evaluate` can be vmapped over seeds.
"""

import argparse
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.training.train_state import TrainState

import jaxwrap as jw
from examples.networks import Agent, unless, view


class Config(NamedTuple):
    num_envs: int = 32
    num_steps: int = 64
    """Steps of each env between updates."""
    num_updates: int = 150
    num_epochs: int = 4
    num_minibatches: int = 8
    learning_rate: float = 3e-3
    gamma: float = 0.95
    gae_lambda: float = 0.95
    clip: float = 0.2
    entropy_bonus: float = 0.0
    width: int = 64
    recurrent: bool = False


class Trained(NamedTuple):
    weights: Any
    statistics: Any
    curve: jax.Array
    """The mean return in each update; NaN if no episode ended."""
    notes: Any = None
    """What the hook last returned."""


@jw.register
def one_category(sizes: list[int], starts: list[int]) -> jw.Transform:
    """Several discrete choices as one, over all their combinations."""

    def choices(index: jax.Array) -> list[jax.Array]:
        return [i + start for i, start in zip(jnp.unravel_index(index, sizes), starts)]

    return jw.map_action(choices, jw.Discrete(math.prod(sizes)))


def prepare(env: jw.Env, config: Config) -> jw.Pipeline:
    """A batch of `env` with normalised vectors out, and one category or one vector in."""
    env = jw.pipe(env, jw.flatten_action(), jw.rescale_action())
    if isinstance(space := env.spec.action, jw.Discrete) and space.shape:
        env = jw.pipe(env, one_category(space.n.tolist(), space.start.tolist()))
    return jw.pipe(
        env,
        jw.flatten_observation(),
        jw.record_episodes(),
        jw.vectorize(config.num_envs),
        jw.normalize_observation(),
        jw.normalize_reward(config.gamma),
    )


def policy(agent: Agent, weights: Any, greedy: bool = False) -> Callable:
    """For `jw.rollout` and `jw.evaluate`, with the agent's memory as the carry."""

    def act(memory: Any, key: jax.Array, step: jw.TimeStep) -> tuple:
        # After an auto-reset, `done` says that the observation is a new episode's first.
        memory, distribution, value = agent.apply(weights, memory, step.observation, step.done)
        action = distribution.mode() if greedy else distribution.sample(key)
        return memory, action, (distribution.log_prob(action), value, step.done, memory)

    return act


def advantages(steps: jw.Trajectory, value: jax.Array, after: jax.Array, config: Config) -> Any:
    """Generalised advantage estimates, from the values of `observation` and `next_observation`."""
    # A truncated episode would have gone on, so only termination drops the value that follows.
    errors = steps.reward + config.gamma * unless(steps.terminated, after) - value

    def back(later: jax.Array, now: tuple) -> tuple[jax.Array, jax.Array]:
        error, done = now
        advantage = error + config.gamma * config.gae_lambda * unless(done, later)
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(errors[0]), (errors, steps.done), reverse=True)[1]


def loss(weights: Any, apply: Callable, memory: Any, batch: tuple, config: Config) -> jax.Array:
    observation, first, action, old_log_prob, advantage, target = batch
    _, distribution, value = apply(weights, memory, observation, first, over_time=True)
    # The dead choose nothing. Their values are still learnt, as the team's reward goes on.
    alive = view(observation).alive
    advantage = (advantage - advantage.mean(where=alive)) / (advantage.std(where=alive) + 1e-8)
    ratio = jnp.exp(distribution.log_prob(action) - old_log_prob)
    clipped = jnp.clip(ratio, 1 - config.clip, 1 + config.clip)
    gain = jnp.minimum(ratio * advantage, clipped * advantage)
    gain += config.entropy_bonus * distribution.entropy()
    return 0.5 * jnp.mean((value - target) ** 2) - gain.mean(where=alive)


def improve(
    learner: TrainState, key: jax.Array, memory: Any, steps: jw.Trajectory, config: Config
) -> TrainState:
    """A few epochs of the clipped objective on one trajectory, which began with `memory`."""
    log_prob, value, first, memories = steps.extras
    never = jnp.zeros_like(first)  # a next_observation is never a reset
    *_, after = learner.apply_fn(learner.params, memories, steps.next_observation, never)
    advantage = advantages(steps, value, after, config)
    data = steps.observation, first, steps.action, log_prob, advantage, value + advantage
    if not config.recurrent:  # each step is then a sequence of its own
        data = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[None], data)

    def descend(learner: TrainState, chosen: jax.Array) -> tuple[TrainState, None]:
        start = jax.tree.map(lambda x: x[chosen], memory)
        batch = jax.tree.map(lambda x: x[:, chosen], data)
        grads = jax.grad(loss)(learner.params, learner.apply_fn, start, batch, config)
        return learner.apply_gradients(grads=grads), None

    epochs = jnp.tile(jnp.arange(data[-1].shape[1]), (config.num_epochs, 1))
    shuffled = jax.random.permutation(key, epochs, axis=1, independent=True)
    minibatches = shuffled.reshape(config.num_epochs * config.num_minibatches, -1)
    return jax.lax.scan(descend, learner, minibatches)[0]


def learn(
    rollout: Callable,
    agent: Agent,
    key: jax.Array,
    start: tuple[Any, jw.TimeStep],
    config: Config,
    hook: Callable | None = None,
    notes: Any = None,
) -> tuple[Any, Any, jax.Array, Any]:
    """Collect with `rollout`, improve, and repeat. Returns the weights, state, curve and notes."""

    def update(carry: tuple, keys: jax.Array) -> tuple[tuple, jax.Array]:
        learner, state, step, memory, notes = carry
        (state, step, later), steps = rollout(
            policy(agent, learner.params), keys[0], state, step, config.num_steps, carry=memory
        )
        learner = improve(learner, keys[1], memory, steps, config)
        if hook:
            notes, state = hook(notes, state, steps)
        return (learner, state, step, later, notes), jw.episode_stats(steps)[
            "episode_return"
        ].mean()

    (state, step), (weights_key, key) = start, jax.random.split(key)
    memory = agent.blank(*view(step.observation).alive.shape)
    descents = config.num_updates * config.num_epochs * config.num_minibatches
    rate = optax.linear_schedule(config.learning_rate, 0, descents)
    learner = TrainState.create(
        apply_fn=agent.apply,
        params=agent.init(weights_key, memory, step.observation, step.done),
        tx=optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5)),
    )
    carry, keys = (
        (learner, state, step, memory, notes),
        jax.random.split(key, (config.num_updates, 2)),
    )
    (learner, state, *_, notes), curve = jax.lax.scan(update, carry, keys)
    return learner.params, state, curve, notes


@functools.partial(jax.jit, static_argnames=("env", "config", "hook"))
def train(
    env: jw.Pipeline,
    key: jax.Array,
    config: Config,
    *,
    tuned: dict | None = None,
    hook: Callable | None = None,
    notes: Any = None,
) -> Trained:
    """Train on a batch with `record_episodes` and a normaliser. Tunables start at `tuned`.

    After each update, `hook(notes, state, trajectory)` returns `(notes, state)`: whatever it wants
    to keep for the next time, and the env's state, which it may `jw.tune`.
    """
    reset_key, key = jax.random.split(key)
    agent = Agent(env.spec.action, config.width, config.recurrent)
    rollout, start = functools.partial(jw.rollout, env), env.reset(reset_key, tuned=tuned)
    weights, state, curve, notes = learn(rollout, agent, key, start, config, hook, notes)
    return Trained(weights, jw.statistics(state), curve, notes)


@functools.partial(jax.jit, static_argnames=("env", "config", "greedy"))
def evaluate(
    env: jw.Pipeline,
    key: jax.Array,
    config: Config,
    trained: Trained,
    *,
    tuned: dict | None = None,
    greedy: bool = True,
) -> dict[str, Any]:
    """`jw.evaluate` of the likeliest actions, or of sampled ones if not `greedy`."""
    agent = Agent(env.spec.action, config.width, config.recurrent)
    act, memory = (
        policy(agent, trained.weights, greedy),
        agent.blank(env.num_envs, *env.spec.reward.shape),
    )
    return jw.evaluate(env, act, key, carry=memory, statistics=trained.statistics, tuned=tuned)


def main(task: str, updates: int, seed: int) -> None:
    config = Config(num_updates=updates)
    env = prepare(jw.make(task), config)
    key, test_key = jax.random.split(jax.random.key(seed))
    trained = train(env, key, config)
    random = jw.evaluate(env, None, test_key, statistics=trained.statistics)
    print(f"random   {random['episode_return']:8.1f}")
    print(f"trained  {evaluate(env, test_key, config, trained)['episode_return']:8.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train PPO on an env with one agent.")
    parser.add_argument("task", nargs="?", default="Pendulum-v1", help="a name for jw.make")
    parser.add_argument("--updates", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
