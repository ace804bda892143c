"""A transform's work on one recorded transition, and what that work depends on."""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import numpy as np

from jaxwrap._compiler import tracing
from jaxwrap._compiler.dependence import Traced, computation, reads
from jaxwrap.core.env import TimeStep, blank_step
from jaxwrap.core.transformed import Memory, TypedTransform

Record = dict[str, Any]
"""The fields of a `Trajectory`, by name."""

FLAGS = ("terminated", "truncated", "done")

COMPUTED = -1
"""The label of a leaf that is none of those given."""


def each_alone(typed: TypedTransform, keys: chex.PRNGKey, records: Record) -> Record:
    return over(functools.partial(_transition, typed), keys.ndim, keys, records)


def untouched(typed: TypedTransform, types: Record, labels: Record) -> Record:
    """For each leaf of the result, the label of the record's leaf that it is, or `COMPUTED`."""

    def results(inputs: tuple) -> tuple[Record, Any]:
        key, memory, record = inputs
        _, first = typed.begin(key, record["observation"])
        _, later = typed.observe(key, memory, step_of(record, record["observation"]))
        return advance(typed, key, memory, record)[1] | {"observation": later.observation}, first

    others = tracing.abstract_key(), typed.types.state
    unlabelled = jax.tree.map(lambda _: COMPUTED, others)
    found, first = Traced(results, (*others, types)).forwarded((*unlabelled, labels), COMPUTED)
    always = jax.tree.map(lambda a, b: a if a == b else COMPUTED, first, found["observation"])
    return found | {"observation": always}


def forgets(typed: TypedTransform) -> bool:
    """Whether every observation leaves it as an episode's first would."""

    def first(key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        memory, step = typed.start(key, step)
        return memory, step.observation

    def later(key: chex.PRNGKey, memory: Memory, step: TimeStep) -> tuple:
        memory, step = typed.observe(key, memory, step)
        return memory, step.observation

    inputs = tracing.abstract_key(), typed.types.state, tracing.abstract(blank_step(typed.inner))
    return computation(first, *inputs) == computation(later, *inputs)


def looks_back(typed: TypedTransform) -> bool:
    """Whether an observation depends on the reward, flags or info that came with it."""
    blank, key = blank_step(typed.inner), jax.random.key(0)

    def observe(memory: Memory, step: TimeStep) -> tuple:
        memory, step = typed.observe(key, memory, step.replace(observation=blank.observation))
        return memory, step.observation

    def observations(memory: Memory, steps: TimeStep) -> Any:
        return jax.lax.scan(observe, memory, steps)[1]

    steps = tracing.abstract(blank, (2,))
    return "steps" in reads(observations, memory=typed.types.state, steps=steps)


def entries_that_follow_done(typed: TypedTransform) -> set[str]:
    """The entries of `info` that say whether an episode ended, and nothing else."""
    found = set()

    def probe(key: chex.PRNGKey, memory: Memory, step: TimeStep) -> None:
        ends = np.array([[True, False], [False, True], [True, True]])
        with jax.ensure_compile_time_eval():  # what follows from the flags alone is not traced
            steps = [step.replace(terminated=a, truncated=b) for a, b in ends]
            infos = [typed.observe(key, memory, step)[1].info for step in steps]
        for name in infos[0]:
            if all(jax.tree.leaves(jax.tree.map(_known_equal, *(info[name] for info in infos)))):
                found.add(name)

    jax.eval_shape(probe, tracing.abstract_key(), typed.types.state, blank_step(typed.inner))
    return found


def _known_equal(*arrays: jax.Array) -> bool:
    if any(isinstance(x, jax.core.Tracer) for x in arrays):
        return False
    return all(np.array_equal(x, arrays[0]) for x in arrays)


def over(fn: Callable, rank: int, *args: Any) -> Any:
    """`fn` mapped over the first `rank` axes."""
    for _ in range(rank):
        fn = jax.vmap(fn)
    return fn(*args)


def step_of(record: Record, observation: Any) -> TimeStep:
    return TimeStep(
        observation, *(record[name] for name in ("reward", "terminated", "truncated", "info"))
    )


def advance(
    typed: TypedTransform, key: chex.PRNGKey, memory: Memory, record: Record
) -> tuple[Any, Record]:
    """The memory after a record's action, and all of the record's output but its observation."""
    memory, action = typed.act(jax.random.fold_in(key, 1), memory, record["action"])
    _, after = typed.observe(key, memory, step_of(record, record["next_observation"]))
    done = record["done"]
    if typed.changes_flags:
        # Where only `done` was kept, it stands in for the flags.
        flagged = record | {"truncated": record["truncated"] | done}
        done = typed.observe(key, memory, step_of(flagged, record["next_observation"]))[1].done
    out = {name: getattr(after, name) for name in ("reward", "terminated", "truncated", "info")}
    return memory, out | {"action": action, "next_observation": after.observation, "done": done}


def _transition(typed: TypedTransform, key: chex.PRNGKey, record: Record) -> Record:
    memory, first = typed.begin(jax.random.fold_in(key, 2), record["observation"])
    return advance(typed, key, memory, record)[1] | {"observation": first}
