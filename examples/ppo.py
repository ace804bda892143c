"""Proximal policy optimisation on `jw.rollout`, as one compiled program.

    env = prepare(jw.make("CartPole-v1"), config)
    weights, statistics, curve = train(env, key, config)
    score = evaluate(env, key, weights, statistics)

Both `train` and `evaluate` can be vmapped over seeds.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.training.train_state import TrainState

import jaxwrap as jw

Weights = Any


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


class Categorical(NamedTuple):
    logits: jax.Array

    def mode(self) -> jax.Array:
        return self.logits.argmax(-1)

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, self.logits)

    def log_prob(self, action: jax.Array) -> jax.Array:
        return -optax.softmax_cross_entropy_with_integer_labels(self.logits, action)


class Gaussian(NamedTuple):
    mean: jax.Array
    std: jax.Array

    def mode(self) -> jax.Array:
        return self.mean

    def sample(self, key: jax.Array) -> jax.Array:
        return self.mean + self.std * jax.random.normal(key, self.mean.shape, self.mean.dtype)

    def log_prob(self, action: jax.Array) -> jax.Array:
        return jax.scipy.stats.norm.logpdf(action, self.mean, self.std).sum(-1)


def mlp(x: jax.Array, outputs: int, scale: float) -> jax.Array:
    for _ in range(2):
        x = nn.tanh(nn.Dense(64)(x))
    return nn.Dense(outputs, kernel_init=nn.initializers.normal(scale))(x)


class Agent(nn.Module):
    """From observations to a distribution over actions, and a value."""

    action: jw.spaces.Leaf

    @nn.compact
    def __call__(self, observation: jax.Array) -> tuple[Categorical | Gaussian, jax.Array]:
        value = mlp(observation, 1, 0.1)[..., 0]
        if isinstance(self.action, jw.Discrete):
            return Categorical(mlp(observation, self.action.n, 0.001)), value
        mean = mlp(observation, self.action.size, 0.001)
        log_std = self.param("log_std", nn.initializers.zeros, self.action.shape, mean.dtype)
        return Gaussian(mean, jnp.broadcast_to(jnp.exp(log_std), mean.shape)), value


def advantages(steps: jw.Trajectory, value: jax.Array, after: jax.Array, config: Config) -> Any:
    """Generalised advantage estimates, from the values of `observation` and `next_observation`."""
    # A truncated episode would have gone on, so only termination drops the value that follows.
    errors = steps.reward + config.gamma * jnp.where(steps.terminated, 0, after) - value

    def back(later: jax.Array, now: tuple) -> tuple[jax.Array, jax.Array]:
        error, done = now
        advantage = error + config.gamma * config.gae_lambda * jnp.where(done, 0, later)
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(errors[0]), (errors, steps.done), reverse=True)[1]


def improve(learner: TrainState, key: jax.Array, steps: jw.Trajectory, config: Config) -> Any:
    """A few epochs of the clipped objective on one trajectory."""
    log_prob, value = steps.extras
    _, after = learner.apply_fn(learner.params, steps.next_observation)
    advantage = advantages(steps, value, after, config)
    data = steps.observation, steps.action, log_prob, advantage, value + advantage
    data = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), data)

    def loss(weights: Weights, rows: jax.Array) -> jax.Array:
        observation, action, old_log_prob, advantage, target = (x[rows] for x in data)
        distribution, value = learner.apply_fn(weights, observation)
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        ratio = jnp.exp(distribution.log_prob(action) - old_log_prob)
        clipped = jnp.clip(ratio, 1 - config.clip, 1 + config.clip)
        gain = jnp.minimum(ratio * advantage, clipped * advantage)
        return jnp.mean(0.5 * (value - target) ** 2 - gain)

    def descend(learner: TrainState, rows: jax.Array) -> tuple[TrainState, None]:
        return learner.apply_gradients(grads=jax.grad(loss)(learner.params, rows)), None

    epochs = jnp.tile(jnp.arange(value.size), (config.num_epochs, 1))
    shuffled = jax.random.permutation(key, epochs, axis=1, independent=True)
    minibatches = shuffled.reshape(config.num_epochs * config.num_minibatches, -1)
    return jax.lax.scan(descend, learner, minibatches)[0]


def learn(
    rollout: Callable, agent: Agent, key: jax.Array, state: Any, step: jw.TimeStep, config: Config
) -> tuple[Weights, Any, jax.Array]:
    """Collect with `rollout`, improve, and repeat. Returns the weights, env state and curve."""

    def policy(weights: Weights, key: jax.Array, step: jw.TimeStep) -> tuple:
        distribution, value = agent.apply(weights, step.observation)
        action = distribution.sample(key)
        return weights, action, (distribution.log_prob(action), value)

    def update(carry: tuple, keys: jax.Array) -> tuple[tuple, jax.Array]:
        learner, state, step = carry
        (state, step, _), steps = rollout(
            policy, keys[0], state, step, config.num_steps, carry=learner.params
        )
        learner = improve(learner, keys[1], steps, config)
        return (learner, state, step), jw.episode_stats(steps)["episode_return"]

    weights_key, key = jax.random.split(key)
    descents = config.num_updates * config.num_epochs * config.num_minibatches
    rate = optax.linear_schedule(config.learning_rate, 0, descents)
    learner = TrainState.create(
        apply_fn=agent.apply,
        params=agent.init(weights_key, step.observation),
        tx=optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5)),
    )
    keys = jax.random.split(key, (config.num_updates, 2))
    (learner, state, _), curve = jax.lax.scan(update, (learner, state, step), keys)
    return learner.params, state, curve


@functools.partial(jax.jit, static_argnames=("env", "config"))
def train(env: jw.Pipeline, key: jax.Array, config: Config) -> tuple[Weights, Any, jax.Array]:
    """The weights, the running statistics, and each update's mean return (NaN if none ended)."""
    reset_key, key = jax.random.split(key)
    rollout, agent = functools.partial(jw.rollout, env), Agent(env.spec.action)
    weights, state, curve = learn(rollout, agent, key, *env.reset(reset_key), config)
    return weights, jw.statistics(state), curve


@functools.partial(jax.jit, static_argnames=("env", "num_steps"))
def evaluate(
    env: jw.Pipeline, key: jax.Array, weights: Weights, statistics: Any, num_steps: int = 500
) -> jax.Array:
    """The mean return of the likeliest actions, with frozen statistics. `None` acts at random."""

    def greedy(weights: Weights, key: jax.Array, step: jw.TimeStep) -> tuple:
        distribution, _ = Agent(env.spec.action).apply(weights, step.observation)
        return weights, distribution.mode(), None

    frozen, (reset_key, key) = jw.freeze(env), jax.random.split(key)
    start = frozen.reset(reset_key, statistics=statistics)
    policy = None if weights is None else greedy
    _, steps = jw.rollout(frozen, policy, key, *start, num_steps, carry=weights)
    return jw.episode_stats(steps, first_only=True)["episode_return"]
