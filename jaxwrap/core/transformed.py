"""A transform at work: checked against the spec that it runs on, and wrapped around an env."""

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeAlias

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler import tracing
from jaxwrap._compiler.dependence import Traced, reads
from jaxwrap._compiler.pinned import Pinned
from jaxwrap.core.env import Action, Env, Observation, Params, TimeStep, blank_step
from jaxwrap.core.errors import NeedsSingleEnv
from jaxwrap.core.recipe import Immutable
from jaxwrap.core.settled import SettledTypes
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import StageContext
from jaxwrap.core.wrapper import Layer, Stateful
from jaxwrap.spaces import Space
from jaxwrap.spaces.values import coerce

Memory: TypeAlias = Any


class TypedTransform(Immutable):
    """A triple that was checked against its `inner` spec, and whose types are settled.

    With `pin`, it goes on computing what it does now, whatever its functions read.
    """

    def __init__(self, triple: Iterable[Callable], inner: Spec, pin: bool = False):
        spec_fn, obs_fn, act_fn = triple
        outer = spec_fn(inner)
        if not isinstance(outer, Spec):
            raise ValueError(f"spec_fn must return spec.replace(...), got {type(outer).__name__}")
        outer = outer.inheriting(inner)
        if inner.variants:
            ends = [spec_fn(variant).inheriting(variant) for variant in inner.variants]
            spread = dict.fromkeys(each for end in ends for each in end.variants or [end])
            # The ends of each tunable multiply, and a few show as well as all which bounds move.
            outer = outer.replace(variants=(*list(spread)[:4], *list(spread)[4:][-4:]))
        self.inner, self.changes_flags = inner, False

        def start(key: chex.PRNGKey, step: TimeStep) -> Any:
            return obs_fn(inner, key, None, step)

        def observe(key: chex.PRNGKey, memory: Memory, step: TimeStep) -> Any:
            result = obs_fn(inner, key, memory, step)
            if isinstance(result, tuple) and isinstance(after := result[-1], TimeStep):
                kept = after.terminated is step.terminated and after.truncated is step.truncated
                self.changes_flags = not kept
            return result

        act = functools.partial(_acting, act_fn, inner, inner.action)

        def advance(key: chex.PRNGKey, memory: Memory, action: Action) -> Any:
            return self._observe(key, self.act(key, memory, action)[0], blank_step(inner))

        functions: list[Callable] = [start, observe, act]
        self._pins = [Pinned(fn, repr(triple)) for fn in functions] if pin else []
        functions = [*self._pins] or functions
        self._start, self._observe, self.act = functions
        self.types = SettledTypes(
            outer,
            lambda key: self._start(key, blank_step(inner)),
            advance,
            "memory",
        )
        for pinned in self._pins:
            pinned.seal()
        self.outer = self.types.spec
        self.has_memory = bool(jax.tree.leaves(self.types.state))
        self.takes = self.outer.action
        """The space of the actions that `act` is given."""

    def inverted(self, inverse_act_fn: Callable | None) -> Self:
        """A copy whose `act` goes from the env's action to the agent's."""
        if inverse_act_fn is None and self.changes_action():
            raise ValueError(
                "it cannot be undone, so the env's actions do not tell the agent's. Leave it "
                "out, as jw.deployed does with delays and sticky actions, or if it is your own, "
                "give it an inverse"
            )
        twin = copy.copy(self)
        twin.takes = self.inner.action
        if inverse_act_fn is not None:
            twin.act = functools.partial(_acting, inverse_act_fn, self.inner, self.outer.action)
        return twin

    def changes_action(self) -> bool:
        inputs = tracing.abstract(self.takes), tracing.abstract_key(), self.types.state
        traced = Traced(lambda x: self.act(x[1], x[2], x[0])[1], inputs)
        is_alike = len(set(map(jax.tree.structure, (traced.output_types, self.takes)))) == 1
        return not is_alike or traced.sources != list(range(len(jax.tree.leaves(self.takes))))

    def draws(self) -> bool:
        def everything(key: chex.PRNGKey, memory: Memory, action: Action) -> tuple:
            step = blank_step(self.inner)
            return (
                self.start(key, step),
                self.observe(key, memory, step),
                self.act(key, memory, action),
            )

        others = {"memory": self.types.state, "action": tracing.abstract(self.takes)}
        return "key" in reads(everything, key=tracing.abstract_key(), **others)

    def start(self, key: chex.PRNGKey, step: TimeStep) -> tuple[Memory, TimeStep]:
        return self.types.start(*self._start(key, step))

    def observe(self, key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple[Memory, TimeStep]:
        return self.types.fit(*self._observe(key, memory, step))

    def begin(self, key: chex.PRNGKey, observation: Observation) -> tuple[Memory, Observation]:
        """`start`, where only the episode's first observation is known."""
        memory, first = self.start(key, blank_step(self.inner).replace(observation=observation))
        return memory, first.observation

    def begin_if(
        self, is_first: jax.Array, key: chex.PRNGKey, observation: Observation, otherwise: tuple
    ) -> tuple[Memory, Observation]:
        """`begin` if the observation is an episode's first, or else the pair `otherwise`."""
        # A plain select, since gathering here would communicate if the batch is sharded.
        fresh = self.begin(key, observation)
        return jax.tree.map(lambda new, old: jnp.where(is_first, new, old), fresh, otherwise)

    def reads_first_info(self) -> bool:
        """Whether `begin` lacks something that `start` would use."""

        def begin(info: Any) -> tuple[Memory, Observation]:
            memory, first = self.start(jax.random.key(0), blank_step(self.inner).replace(info=info))
            return memory, first.observation

        return bool(reads(begin, info=tracing.abstract(self.inner.info)))

    def require_unchanged(self) -> None:
        for pinned in self._pins:
            pinned.require_unchanged()


def _acting(
    fn: Callable, spec: Spec, gives: Space, key: chex.PRNGKey, memory: Memory, action: Action
) -> tuple[Memory, Action]:
    result = fn(spec, key, memory, action)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise ValueError("act_fn must return the pair (memory, action)")
    return result[0], coerce(gives, result[1], path="action")


class Transformed(Stateful):
    """Runs a transform for each environment, and starts its memory afresh with each episode."""

    def __init__(self, env: Env, typed: TypedTransform, context: StageContext):
        super().__init__(env)
        self.typed, self.own_key, self.spec = typed, context.key, typed.outer
        if env.autoresets and typed.reads_first_info():
            raise NeedsSingleEnv(
                "it reads the first info of an episode, which auto-reset does not report, "
                "so it goes before vectorize"
            )

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[Layer, TimeStep]:
        inner, step = self.env.reset(key, params)
        memory, step = self._each(self.typed.start, self.own_key(key), step.replace(final=None))
        final = step.observation if self.autoresets else None
        return Layer(inner, memory), step.replace(final=final)

    def step(
        self, key: chex.PRNGKey, state: Layer, action: Action, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        memory, action = self._each(self.typed.act, self.own_key(key, 1), state.memory, action)
        inner, step = self.env.step(key, state.inner, action, params)
        observe = self._observe_both if self.autoresets else self.typed.observe
        memory, step = self._each(observe, self.own_key(key), memory, step)
        return Layer(inner, memory), step

    def _each(self, fn: Callable, key: chex.PRNGKey, *args: Any) -> Any:
        if self.num_envs is None:
            return fn(key, *args)
        return jax.vmap(fn)(jax.random.split(key, self.num_envs), *args)

    def _observe_both(
        self, key: chex.PRNGKey, memory: Memory, step: TimeStep
    ) -> tuple[Memory, TimeStep]:
        """The old episode's last observation, then the new one's first if there is one."""
        last = step.replace(observation=step.final_observation, final=None)
        memory, last = self.typed.observe(key, memory, last)
        memory, observation = self.typed.begin_if(
            step.done, self.own_key(key), step.observation, (memory, last.observation)
        )
        return memory, last.replace(observation=observation, final=last.observation)
