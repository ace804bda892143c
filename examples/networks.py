"""The actor and critic that the examples share."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxwrap as jw


class Categorical(NamedTuple):
    logits: jax.Array

    def mode(self) -> jax.Array:
        return self.logits.argmax(-1)

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, self.logits)

    def log_prob(self, action: jax.Array) -> jax.Array:
        return -optax.softmax_cross_entropy_with_integer_labels(self.logits, action)

    def entropy(self) -> jax.Array:
        return optax.softmax_cross_entropy(self.logits, nn.softmax(self.logits))


class Gaussian(NamedTuple):
    mean: jax.Array
    std: jax.Array

    def mode(self) -> jax.Array:
        return self.mean

    def sample(self, key: jax.Array) -> jax.Array:
        return self.mean + self.std * jax.random.normal(key, self.mean.shape, self.mean.dtype)

    def log_prob(self, action: jax.Array) -> jax.Array:
        return jax.scipy.stats.norm.logpdf(action, self.mean, self.std).sum(-1)

    def entropy(self) -> jax.Array:
        return 0.5 * jnp.log(2 * jnp.pi * jnp.e * self.std**2).sum(-1)


class View(NamedTuple):
    """An observation, by what each part is for."""

    own: jax.Array
    alive: jax.Array
    legal: jax.Array | None = None
    world: jax.Array | None = None
    """What only the critic sees."""


def view(observation: Any) -> View:
    """Of one vector, or of what `jw.stack_agents` gives, with a `world_state` if there is one."""
    if isinstance(observation, jax.Array):
        return View(observation, jnp.ones(observation.shape[:-1], bool))
    own = jnp.concatenate([observation["agents"], observation["id"]], -1)
    if (world := observation.get("world_state")) is not None:
        world = world[..., None, :].repeat(own.shape[-2], -2)
    return View(own, observation["alive"], observation.get("action_mask"), world)


def unless(flag: jax.Array, x: jax.Array) -> jax.Array:
    """`x`, with zeros for the envs whose flag is set."""
    return jnp.where(jnp.expand_dims(flag, range(flag.ndim, x.ndim)), 0, x)


def mlp(x: jax.Array, widths: list[int], outputs: int, scale: float) -> jax.Array:
    for width in widths:
        x = nn.tanh(nn.Dense(width)(x))
    return nn.Dense(outputs, kernel_init=nn.initializers.normal(scale))(x)


def remember(cell: nn.GRUCell, memory: jax.Array, now: tuple) -> tuple[jax.Array, jax.Array]:
    x, first = now
    return cell(unless(first, memory), x)


remember_each = nn.scan(remember, variable_broadcast="params", split_rngs={"params": False})


class Agent(nn.Module):
    """From observations to a distribution over actions, and a value. A team shares one."""

    action: jw.spaces.Leaf
    width: int = 64
    recurrent: bool = False

    @nn.nowrap
    def blank(self, *shape: int) -> jax.Array | None:
        """The memory to start with."""
        return jnp.zeros((*shape, self.width), "float32") if self.recurrent else None

    @nn.compact
    def __call__(
        self, memory: Any, observation: Any, first: jax.Array, over_time: bool = False
    ) -> tuple[Any, Categorical | Gaussian, jax.Array]:
        """`first` marks an episode's start. With `over_time`, the inputs are sequences."""
        x, _, legal, world = view(observation)
        widths = [self.width] * (1 if self.recurrent else 2)
        if self.recurrent:
            x, cell = nn.relu(nn.Dense(self.width)(x)), nn.GRUCell(self.width)
            memory, past = (remember_each if over_time else remember)(cell, memory, (x, first))
            x = x + past
        value = mlp(x if world is None else jnp.concatenate([x, world], -1), widths, 1, 0.1)[..., 0]
        if isinstance(self.action, jw.Discrete):
            logits = mlp(x, widths, int(np.max(self.action.n)), 0.001)
            logits = logits if legal is None else jnp.where(legal, logits, -1e9)
            return memory, Categorical(logits), value
        mean = mlp(x, widths, self.action.shape[-1], 0.001)
        log_std = self.param("log_std", nn.initializers.zeros, mean.shape[-1:], mean.dtype)
        return memory, Gaussian(mean, jnp.broadcast_to(jnp.exp(log_std), mean.shape)), value
