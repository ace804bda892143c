"""What an environment is."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import chex
import jax
import jax.numpy as jnp
from flax import struct

from jaxwrap.core.saving import register_with_flax
from jaxwrap.core.spec import Spec
from jaxwrap.spaces import placeholder, sample
from jaxwrap.spaces.leaves import FLAG
from jaxwrap.spaces.masks import sample_legal
from jaxwrap.spaces.sampling import typed_key

# Pytrees of arrays, whose containers are the env's own.
State: TypeAlias = Any
Params: TypeAlias = Any
Action: TypeAlias = Any
Observation: TypeAlias = Any

StateT = TypeVar("StateT")


class TimeStep(struct.PyTreeNode):
    """What an environment reports after a reset or a step.

    Attributes:
        observation: What the agent sees. After an auto-reset, the new episode's first.
        reward: A number, or an array or a pytree with an entry for each agent.
        terminated: Whether the episode truly ended; one bool for each env.
        truncated: Whether it was cut short. Both flags may be true.
        info: Further arrays, by name.
        final: Set by an auto-reset; read it as `final_observation`.

    >>> bool(jw.TimeStep(observation=0.5, reward=1.0, truncated=True).done)
    True
    """

    observation: Observation
    reward: Any = 0.0
    terminated: Any = False
    truncated: Any = False
    info: dict[str, Any] = struct.field(default_factory=dict)
    final: Observation | None = None

    @property
    def done(self) -> jax.Array:
        """Whether the episode terminated or was truncated."""
        return jnp.logical_or(jnp.asarray(self.terminated), jnp.asarray(self.truncated))

    @property
    def final_observation(self) -> Observation:
        """What the action led to: the old episode's last observation if a new one began."""
        return self.observation if self.final is None else self.final


register_with_flax(TimeStep)


def where_masked(mask: jax.Array, new: Any, old: Any) -> Any:
    """`new` for the masked envs. What the batch shares stays as in `old`."""

    def select(new: jax.Array, old: jax.Array) -> jax.Array:
        if jnp.shape(old)[: mask.ndim] != mask.shape:
            return old
        return jnp.where(jnp.expand_dims(mask, range(mask.ndim, jnp.ndim(old))), new, old)

    return jax.tree.map(select, new, old)


def step_space(spec: Spec) -> TimeStep:
    """The space of each part of a step, but for `final`."""
    return TimeStep(spec.observation, spec.reward, FLAG, FLAG, spec.info)


def blank_step(spec: Spec) -> TimeStep:
    """A step that the spec contains."""
    observation, reward, info = placeholder((spec.observation, spec.reward, spec.info))
    return TimeStep(observation, reward, jnp.zeros((), bool), jnp.zeros((), bool), info)


class HostSimulator(Protocol):
    """The one live simulator, outside JAX, that an env steps. Such an env is not pure."""

    def close(self) -> None:
        """End its workers."""

    def reporting(self, fn: Callable) -> Callable:
        """A jitted function that raises the simulator's own exception, and not XLA's text of it."""


class Env(Generic[StateT]):
    """An environment: a `spec`, and pure `reset` and `step`. It never resets itself.

    >>> class Walk(jw.Env):
    ...     spec = jw.Spec(jw.Box(), jw.Box(-1, 1))
    ...     def reset(self, key, params=None):
    ...         return 0.0, jw.TimeStep(0.0)
    ...     def step(self, key, state, action, params=None):
    ...         x = state + action
    ...         return x, jw.TimeStep(x, reward=-abs(x), terminated=abs(x) > 3)
    >>> jw.pipe(Walk(), jw.vectorize(8)).reset(key)[1].observation.shape
    (8,)
    """

    spec: Spec
    """The spaces of one environment, also in a batch, and a few facts."""
    default_params: Params = None
    """What `spec` describes, and what a pipeline uses when `params` is `None`."""
    model_type: type | None = None
    """The params' class, if they are a physics model. `randomize` stores only what it changes."""
    check_model_changes: Callable[[list[str]], None] | None = None
    """Given the paths of a model's changed fields, it raises if they would have no effect."""
    num_envs: int | None = None
    """The batch size, or `None` for one env."""
    batch_axes: tuple[str, ...] = ()
    """The mesh axes that the batch is sharded over."""
    autoresets: bool = False
    host_simulator: HostSimulator | None = None
    action_meanings: tuple[str, ...] = ()
    """Names of the discrete actions, if they have any. Atari preprocessing looks for "FIRE"."""

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[StateT, TimeStep]:
        """Start from nothing.

        Args:
            key: A PRNG key.
            params: The innermost env's, for this call; `None` for its defaults.
        """
        raise NotImplementedError(f"{type(self).__name__} needs reset(self, key, params=None)")

    def step(
        self, key: chex.PRNGKey, state: StateT, action: Action, params: Params = None
    ) -> tuple[StateT, TimeStep]:
        """Advance by one step.

        Args:
            key: A PRNG key.
            state: What the last `reset` or `step` returned.
            action: The agent's, in the shape of `spec.action`.
            params: The innermost env's, for this call; `None` for its defaults.
        """
        raise NotImplementedError(
            f"{type(self).__name__} needs step(self, key, state, action, params=None)"
        )

    def restart(
        self, key: chex.PRNGKey, ended: StateT, params: Params = None
    ) -> tuple[StateT, TimeStep]:
        """Start the episode after the one that `ended`, as an auto-reset does.

        Override it to keep counters, to choose the next level, or to go on with a game.

        Args:
            key: A PRNG key.
            ended: The state in which the last episode ended.
            params: The innermost env's, for this call; `None` for its defaults.
        """
        return self.reset(key, params)

    def reset_masked(
        self, key: chex.PRNGKey, state: StateT, mask: jax.Array, params: Params = None
    ) -> tuple[StateT, TimeStep]:
        """Reset the envs of a batch where `mask` is true. The step holds only for those.

        Args:
            key: A PRNG key.
            state: What the last `reset` or `step` returned.
            mask: One bool for each env.
            params: The innermost env's, for this call; `None` for its defaults.
        """
        fresh, step = self.reset(key, params)
        return where_masked(mask, fresh, state), step

    @property
    def overrides_restart(self) -> bool:
        """Whether `restart` may differ from `reset`, here or further in."""
        return type(self).restart is not Env.restart

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """`(num_envs,)` for a batch, and `()` for one env."""
        return () if self.num_envs is None else (self.num_envs,)

    def sample_action(self, key: chex.PRNGKey, observation: Observation | None = None) -> Action:
        """A random action for each environment: a legal one, if `observation` has a mask.

        Args:
            key: A PRNG key.
            observation: The latest one, for its action mask.
        """
        spec = self.spec
        if observation is None or spec.action_mask is None:
            return sample(spec.action, key, self.batch_shape)
        spaces = spec.observation, spec.action
        return sample_legal(spaces, spec.action_mask, typed_key(key), observation, self.batch_shape)

    def unwrap(self, state: StateT) -> State:
        """The innermost environment's state.

        Args:
            state: What the last `reset` or `step` returned.
        """
        return state

    def render(self, state: State, **options: Any) -> chex.Array:
        """One innermost state as a uint8 image, `(height, width, 3)`. It need not be jittable.

        Args:
            state: The innermost env's, as `unwrap` gives it.
            **options: For the renderer.
        """
        raise NotImplementedError(
            f"{type(self).__name__} has no renderer. Define render(self, state) on the env or on "
            "a jw.Wrapper; or, if it observes an image, use jw.gif(trajectory)"
        )

    def render_all(self, states: Sequence[State], **options: Any) -> Sequence[chex.Array]:
        """`render` of each state. Override it where a renderer is slow to set up.

        Args:
            states: The innermost env's.
            **options: For the renderer.
        """
        return [self.render(state, **options) for state in states]

    @property
    def can_render(self) -> bool:
        """Whether it has a renderer."""
        return type(self).render is not Env.render
