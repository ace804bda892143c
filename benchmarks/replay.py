"""A transform beside hand-written code, on recorded steps, so that no env dilutes the gap."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jaxwrap as jw
from benchmarks.harness import OURS, Contender, Goal, Row, close, drawn, stateless

Plain = Callable[[jax.Array, Any, jw.TimeStep, Any], tuple[Any, Any]]
"""`(key, memory, step, action) -> (memory, value)` for one env. Memory is `None` at first."""

_PLAIN = "plain jax.numpy"
_STEPS = 16


class Replay(NamedTuple):
    spec: jw.Spec
    num_envs: int

    def contender(self, fn: Plain, action_space: Any) -> Contender:
        flag = jw.Box(dtype=bool)
        step = jw.TimeStep(self.spec.observation, jw.Box(-2, 2), flag, flag)
        keys = jax.random.split(jax.random.key(0), (_STEPS, self.num_envs))
        recorded = keys, *drawn((step, action_space), _STEPS, self.num_envs)

        def advance(memory: Any, inputs: tuple) -> tuple:
            key, step, action = inputs
            return jax.vmap(fn)(key, memory, step, action)

        def run(recorded: tuple) -> Any:
            memory, _ = advance(None, jax.tree.map(lambda x: x[0], recorded))
            return jax.lax.scan(advance, memory, recorded)[1]

        return stateless(run, recorded, work=_STEPS * self.num_envs)

    def row(
        self,
        work: str,
        transform: Callable[[], jw.Transform],
        plain: Plain,
        read: Callable[[jw.TimeStep, Any], Any] = lambda step, action: step.observation,
        agree: Callable[[Any, Any], None] = close,
    ) -> Row:
        """`read` picks what `plain` computes out of the transformed step and action."""

        def contender(is_ours: bool) -> Contender:
            spec_fn, obs_fn, act_fn = jw.chain(transform())

            def ours(key: jax.Array, memory: Any, step: jw.TimeStep, action: Any) -> tuple:
                if memory is not None:
                    memory, action = act_fn(self.spec, key, memory, action)
                memory, step = obs_fn(self.spec, key, memory, step)
                return memory, read(step, action)

            return self.contender(ours if is_ours else plain, spec_fn(self.spec).action)

        contenders = {OURS: lambda: contender(True), _PLAIN: lambda: contender(False)}
        return Row(work, contenders, [Goal(_PLAIN, 0.95)], agree=agree)


def seeing(fn: Callable[[Any], Any]) -> Plain:
    return lambda key, memory, step, action: (None, fn(step.observation))


def similar(ours: Any, theirs: Any) -> None:
    """For random transforms, whose draws differ: the same shapes, mean and spread."""

    def summary(x: jax.Array) -> tuple:
        return jnp.zeros_like(x), jnp.mean(x) / jnp.max(x), jnp.std(x) / jnp.max(x)

    close(jax.tree.map(summary, ours), jax.tree.map(summary, theirs), tolerance=0.02)
