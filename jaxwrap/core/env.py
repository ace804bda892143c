"""What an environment is."""

import dataclasses
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
from flax import struct

from jaxwrap.spaces import Box, Leaf, Space, sample
from jaxwrap.tree import named_leaves

State = Any
Params = Any
Action = Any

# What an env that wraps another takes over from it.
SHARED = ("spec", "default_params", "num_envs", "autoresets", "action_meanings")


@dataclasses.dataclass(frozen=True)
class Spec:
    """The spaces of one environment. A pipeline's spec also describes its `info`.

    >>> jw.Spec(observation={"x": jw.Box(0, 1)}, action=jw.Discrete(2)).reward
    Box(-inf, inf, (), float32)
    """

    observation: Space
    action: Space
    reward: Space = dataclasses.field(default_factory=Box)
    info: Space = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for path, leaf in named_leaves(vars(self)):
            if not isinstance(leaf, Leaf):
                raise ValueError(
                    f"{path!r} of the spec is {leaf!r}; build spaces from jw.Box and jw.Discrete, "
                    "in plain dicts and tuples"
                )

    def replace(self, **changes: Space) -> Self:
        return dataclasses.replace(self, **changes)

    def __eq__(self, other: object) -> bool:
        # As pytrees, since a dict equals an OrderedDict that flattens in another order.
        return isinstance(other, Spec) and jax.tree.flatten(vars(self)) == jax.tree.flatten(
            vars(other)
        )

    def __hash__(self) -> int:
        return hash(tuple(jax.tree.leaves(vars(self))))

    def __repr__(self) -> str:
        from jaxwrap.pipeline.describe import describe

        return repr(describe(self))

    def _repr_html_(self) -> str:
        from jaxwrap.pipeline.describe import describe

        return describe(self)._repr_html_()


class TimeStep(struct.PyTreeNode):
    """What an environment reports after a reset or a step.

    >>> bool(jw.TimeStep(observation=0.5, reward=1.0, truncated=True).done)
    True
    """

    observation: Any
    reward: Any = 0.0
    terminated: Any = False
    truncated: Any = False
    info: Any = struct.field(default_factory=dict)
    final: Any = None
    """Set by auto-reset; read it as `final_observation`."""

    @property
    def done(self) -> jax.Array:
        return jnp.logical_or(jnp.asarray(self.terminated), jnp.asarray(self.truncated))

    @property
    def final_observation(self) -> Any:
        """What the action led to: the old episode's last observation if a new one began."""
        return self.observation if self.final is None else self.final


class Env:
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
    default_params: Params = None
    num_envs: int | None = None
    autoresets: bool = False
    action_meanings: tuple[str, ...] = ()
    """Names of the discrete actions, if they have any. Atari preprocessing looks for "FIRE"."""

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        raise NotImplementedError(f"{type(self).__name__} needs reset(self, key, params=None)")

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        raise NotImplementedError(
            f"{type(self).__name__} needs step(self, key, state, action, params=None)"
        )

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return () if self.num_envs is None else (self.num_envs,)

    def sample_action(self, key: chex.PRNGKey) -> Action:
        """A random action, one for each environment of a batch."""
        return sample(self.spec.action, key, self.batch_shape)

    def unwrap(self, state: State) -> State:
        """The innermost environment's state."""
        return state

    def carry_over(self, ended: State, fresh: State) -> State:
        """The state to go on with after an auto-reset. Override it to keep counters."""
        return fresh


class Wrapper(Env):
    """An environment around another, to which it passes whatever it does not override.

    Use it where a `Transform` cannot do the job, such as stepping the inner env twice.

    >>> class Twice(jw.Wrapper):
    ...     def step(self, key, state, action, params=None):
    ...         for key in jax.random.split(key):
    ...             state, step = self.env.step(key, state, action, params)
    ...         return state, step
    >>> env = jw.pipe(jw.make("Pendulum-v1"), Twice)
    >>> int(env.unwrap(env.step(key, env.reset(key)[0], [0.0])[0]).time)
    2
    """

    def __init__(self, env: Env):
        self.env = env
        for name in SHARED:
            if getattr(type(self), name, None) is getattr(Env, name, None):  # not overridden
                setattr(self, name, getattr(env, name))

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        return self.env.reset(key, params)

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        return self.env.step(key, state, action, params)

    def unwrap(self, state: State) -> State:
        return self.env.unwrap(state)

    def carry_over(self, ended: State, fresh: State) -> State:
        return self.env.carry_over(ended, fresh)


class Layer(NamedTuple):
    """The state of a `Stateful` wrapper."""

    inner: State
    memory: Any


class Stateful(Wrapper):
    """A wrapper that keeps a memory beside the inner state."""

    def unwrap(self, state: Layer) -> State:
        return self.env.unwrap(state.inner)

    def carry_over(self, ended: Layer, fresh: Layer) -> Layer:
        return Layer(self.env.carry_over(ended.inner, fresh.inner), fresh.memory)
