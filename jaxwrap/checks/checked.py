"""Watching every stage of a running pipeline, inside `jit`, for values that leave their spec."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.stage import Stage
from jaxwrap.core.tunable import Tunable, tunable
from jaxwrap.core.wrapper import Layer, Stateful, inside_batching
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.registry import builtin
from jaxwrap.pipeline.state import nodes
from jaxwrap.spaces.values import within
from jaxwrap.stages.base import SimulationStage
from jaxwrap.tree import named_leaves


def checked(env: Env) -> Pipeline:
    """The same pipeline, recording the first value that is NaN or outside a stage's spec.

    Args:
        env: An env or a pipeline.

    >>> env = jw.checked(jw.pipe(jw.make("Pendulum-v1"), jw.vectorize(2)))
    >>> state, _ = jax.jit(env.step)(key, env.reset(key)[0], jnp.array([[0.0], [9.0]]))
    >>> jw.raise_if_invalid(state)
    Traceback (most recent call last):
    ValueError: vectorize(2) was given 'action' outside Box(-2, 2, ...), in env 1 at step 1
    """
    env = pipe(env)

    def probed(stage: Stage, after: Pipeline) -> list[Stage]:
        if not stage.shown:
            return []
        ranges = [range_probe(each, each.arguments(), each.limits) for each in stage.tunables]
        return [*ranges, stage, probe(repr(stage), after.spec.clips_actions)]

    first = probe(env.name, env.innermost.spec.clips_actions)
    return env.cached("checked", lambda: env.rebuilt(probed, [first]).then(first_fault()))


def raise_if_invalid(state: State) -> None:
    """Raise a `ValueError` for the first fault that a `checked` pipeline recorded, if any.

    Args:
        state: That of a `checked` pipeline, outside `jit`.

    >>> jw.raise_if_invalid(jw.checked(jw.make("CartPole-v1")).reset(key)[0])
    """
    if not (faults := nodes(state, _Fault)):
        raise ValueError("this state records no checks; run jw.checked(env) in place of env")
    for fault in faults:
        code, env, step = map(np.asarray, (fault.code, fault.env, fault.step))
        if code.any():
            # The caller's own vmap or scan adds leading axes.
            first = np.unravel_index(np.where(code, step, np.inf).argmin(), code.shape)
            lane = [*map(int, first), *([int(env[first])] if env[first] >= 0 else [])]
            place = f"in env {lane[0] if len(lane) == 1 else tuple(lane)} " if lane else ""
            raise ValueError(f"{fault.messages[code[first] - 1]}, {place}at step {step[first]}")


class _Check(SimulationStage):
    @property
    def shown(self) -> bool:
        return False


@builtin
def probe(stage: str, clipped: bool) -> Stage:
    """Check what goes into and comes out of the stage before this one."""
    return _Check(lambda env, _: inside_batching(env, lambda inner: _Probe(inner, stage, clipped)))


@builtin
def range_probe(value: Any, arguments: dict[str, Any], limits: tuple[float, float]) -> Stage:
    """Check that the value of a tunable, which `arguments` make, is in its range."""
    option = tunable(**arguments).limited(*limits)
    return _Check(lambda env, _: inside_batching(env, lambda x: _RangeProbe(x, option, value)))


@builtin
def first_fault() -> Stage:
    """Keep the first of the faults that the probes before this stage find."""
    return _Check(lambda env, _: _FirstFault(env))


class _Seen(struct.PyTreeNode):
    """For each env, one plus the index of the first check that failed, or zero."""

    code: jax.Array
    messages: tuple[str, ...] = struct.field(pytree_node=False)


class _Fault(_Seen):
    env: jax.Array
    step: jax.Array


class _Probe(Stateful):
    def __init__(self, env: Env, stage: str, clipped: bool):
        super().__init__(env)
        self.stage, self.clipped = stage, clipped

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[Layer, TimeStep]:
        inner, step = self.env.reset(key, params)
        action = self._check("was given", {"action": None}, None)
        return Layer(inner, (action, self._check_step(step, None))), step

    def step(
        self, key: chex.PRNGKey, state: Layer, action: Action, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        inner, step = self.env.step(key, state.inner, action, params)
        given = self._check("was given", {"action": action}, state.memory[0])
        return Layer(inner, (given, self._check_step(step, state.memory[1]))), step

    def restart(
        self, key: chex.PRNGKey, ended: Layer, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        inner, step = self.env.restart(key, ended.inner, params)
        return Layer(inner, (ended.memory[0], self._check_step(step, ended.memory[1]))), step

    def _check_step(self, step: TimeStep, before: _Seen | None) -> _Seen:
        parts = {"observation": step.observation, "reward": step.reward}
        if self.autoresets:
            parts["final_observation"] = step.final
        return self._check("gave", parts, before)

    def _check(self, verb: str, parts: dict, before: _Seen | None) -> _Seen:
        messages, failures = [], []
        for part, value in parts.items():
            space = getattr(self.spec, part.removeprefix("final_"))
            values = iter(jax.tree.leaves(value))
            for path, leaf in named_leaves({part: space}):
                x = next(values, None)
                messages += [
                    f"{self.stage} {verb} {path!r} {fault}"
                    for fault in ("as NaN", f"outside {leaf}")
                ]
                is_free = x is None or (self.clipped and part == "action")
                outside = False if is_free else ~within(leaf, x)
                for failed in False if x is None else jnp.isnan(x), outside:
                    failed = jnp.broadcast_to(failed, self.batch_shape + leaf.shape)
                    failures.append(failed.any(range(len(self.batch_shape), failed.ndim)))
        code = jnp.stack([jnp.zeros(self.batch_shape, bool), *failures]).argmax(0).astype(jnp.int32)
        if before is not None:
            code = jnp.where(before.code > 0, before.code, code)
        return _Seen(code, tuple(messages))


class _RangeProbe(_Probe):
    def __init__(self, env: Env, option: Tunable, value: Any):
        super().__init__(env, repr(option), True)
        self.option, self.value = option, value

    def _check(self, verb: str, parts: dict, before: _Seen | None) -> _Seen:
        failed = ~jnp.all(self.option.contains(jnp.asarray(self.value)))
        code = jnp.broadcast_to(failed, self.batch_shape).astype(jnp.int32)
        code = code if before is None else jnp.maximum(before.code, code)
        return _Seen(code, (f"{self.option} was tuned outside its range",))


class _FirstFault(Stateful):
    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[Layer, TimeStep]:
        inner, step = self.env.reset(key, params)
        return Layer(inner, self._first(inner, jnp.int32(0))), step

    def step(
        self, key: chex.PRNGKey, state: Layer, action: Action, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        inner, step = self.env.step(key, state.inner, action, params)
        before, now = state.memory, self._first(inner, state.memory.step + 1)
        fault = jax.tree.map(lambda a, b: jnp.where(before.code > 0, a, b), before, now)
        return Layer(inner, fault), step

    def restart(
        self, key: chex.PRNGKey, ended: Layer, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        inner, step = self.env.restart(key, ended.inner, params)
        return Layer(inner, ended.memory), step

    def reset_masked(
        self, key: chex.PRNGKey, state: Layer, mask: jax.Array, params: Params = None
    ) -> tuple[Layer, TimeStep]:
        inner, step = self.env.reset_masked(key, state.inner, mask, params)
        return Layer(inner, state.memory), step

    def _first(self, inner: State, step: jax.Array) -> _Fault:
        seen = nodes(inner, _Seen)
        # In the order that data flows: actions inward, then observations outward.
        seen = seen[::2][::-1] + seen[1::2]
        offsets = np.cumsum([0] + [len(probe.messages) for probe in seen]).tolist()
        codes = jnp.stack(
            [jnp.where(p.code > 0, p.code + n, 0).ravel() for p, n in zip(seen, offsets)]
        )
        first = jnp.argmax(codes.ravel() > 0).astype(jnp.int32)
        env = first % self.num_envs if self.num_envs else jnp.int32(-1)
        messages = tuple(message for probe in seen for message in probe.messages)
        return _Fault(codes.ravel()[first], messages, env, step)
