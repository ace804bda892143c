"""Running transforms away from their environment: on recorded data, or on a robot."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler import tracing
from jaxwrap.core.env import TimeStep, blank_step
from jaxwrap.core.errors import blame
from jaxwrap.core.spec import Spec
from jaxwrap.core.transform import Transform
from jaxwrap.core.transformed import TypedTransform
from jaxwrap.run.offline import as_transform, stages_of
from jaxwrap.run.rollout import Trajectory
from jaxwrap.spaces import Box, Space, infer
from jaxwrap.spaces.sampling import typed_key
from jaxwrap.spaces.values import coerce, pair_up

_FLAG = Box(dtype=bool)


def apply(
    transform: Any,
    spec: Spec,
    data: Any,
    *,
    statistics: Mapping | None = None,
    key: chex.PRNGKey | None = None,
    time_axis: int = 0,
) -> Any:
    """Run a transform over recorded observations, `TimeStep`s or a `Trajectory`.

    `spec` describes the data, which may have any leading dimensions. A transform with memory
    is replayed along a trajectory's `time_axis`, afresh at the start and after each `done`.
    Actions go the way they go live: from the agent's space to the env's. `transform` can be
    anything that `as_transform` takes.

    >>> frames = jw.Trajectory(observation=jnp.arange(4.0), done=jnp.arange(4) == 1)
    >>> jw.apply(jw.frame_stack(2), jw.Spec(jw.Box(), jw.Box()), frames).observation.tolist()
    [[0.0, 0.0], [0.0, 1.0], [2.0, 2.0], [2.0, 3.0]]
    """
    if not isinstance(spec, Spec):
        raise TypeError("apply: the second argument is the spec of the recorded env, env.spec")
    with blame("apply"):
        return _apply(tuple(stages_of(transform)), spec, time_axis, data, statistics, key)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _apply(stages: tuple, spec: Spec, time_axis: int, data: Any, statistics: Any, key: Any) -> Any:
    transform = as_transform(stages, statistics)
    if isinstance(data, Trajectory):
        given = {name: value for name, value in vars(data).items() if value is not None}
        given.pop("extras", None)
        return data.replace(**_run(transform, spec, given, key, time_axis))
    if not isinstance(data, TimeStep):
        return _run(transform, spec, {"next_observation": data}, key, None)["next_observation"]

    def one(observation: Any) -> TimeStep:
        given = {"next_observation": observation, "info": data.info, "reward": data.reward}
        given |= {"terminated": data.terminated, "truncated": data.truncated}
        out = _run(transform, spec, given, key, None)
        return TimeStep(out.pop("next_observation"), **out)

    return one(data.observation).replace(
        final=None if data.final is None else one(data.final).observation
    )


def _run(transform: Transform, spec: Spec, given: dict, key: Any, time_axis: int | None) -> dict:
    """Transform the `given` fields of transitions, which are in order only along `time_axis`."""
    spaces = {
        "observation": spec.observation,
        "next_observation": spec.observation,
        "reward": spec.reward,
    }
    spaces |= dict.fromkeys(("terminated", "truncated", "done"), _FLAG)
    lead = _leading_shape(spaces, given)
    info = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(lead) :])[0], given.get("info", {}))
    bound = TypedTransform(transform, spec.replace(info=infer(info)))
    spaces |= {"action": bound.outer.action, "info": bound.inner.info}

    def checked(name: str, value: Any) -> Any:
        if name in ("terminated", "truncated", "done"):
            value = jnp.asarray(value).astype(bool)
        if name != "action" and "observation" not in name and getattr(value, "shape", None) == ():
            # A TimeStep's defaults stand for every step.
            value = jax.tree.map(lambda leaf: jnp.full(lead + leaf.shape, value), spaces[name])
        return coerce(spaces[name], value, lead, name)

    records = {name: checked(name, value) for name, value in given.items()}
    if "terminated" in records and "truncated" in records:
        records.setdefault("done", records["terminated"] | records["truncated"])
    missing = {
        name: jax.tree.map(lambda leaf: jnp.zeros(lead + leaf.shape, leaf.dtype), space)
        for name, space in spaces.items()
        if name not in records
    }
    if key is None:
        missing["key"] = jax.random.key(0)
    if needs_order := bound.has_memory or ("observation" in given and _looks_back(bound)):
        if time_axis is None or not lead:
            raise ValueError(
                "a transform with memory needs steps in order; pass "
                "jw.Trajectory(observation=..., done=...), time first"
            )
        if bound.reads_first_info():
            raise ValueError(
                "a trajectory does not record the first info of an episode; run this live"
            )

    @jax.jit  # traced once, though it is asked about before it runs
    def outputs(**missing: Any) -> dict:
        full = records | missing
        keys = jax.random.split(full.pop("key") if key is None else typed_key(key), lead)
        if not needs_order:
            return _over(functools.partial(_transition, bound), len(lead), keys, full)
        last = len(lead) - 1
        keys, full = jax.tree.map(
            lambda x: jnp.moveaxis(x, range(len(lead))[time_axis or 0], last), (keys, full)
        )
        out = _over(functools.partial(_replay, bound), last, keys, full)
        return jax.tree.map(lambda x: jnp.moveaxis(x, last, range(len(lead))[time_axis or 0]), out)

    def lacking(names: Any) -> set[str]:
        return tracing.reads(lambda **m: [outputs(**m)[name] for name in names], **missing)

    if needed := lacking(set(given) - {"done"}):
        remedy = "pass key=" if needed == {"key"} else "keep it in the data"
        raise ValueError(f"{transform} needs {sorted(needed)}, which is missing; {remedy}")
    out = outputs(**missing)
    adds_info = (
        time_axis is not None and "info" not in given and out["info"] and not lacking(["info"])
    )
    return {name: out[name] for name in [*given, *["info"] * bool(adds_info)]}


def _leading_shape(spaces: dict[str, Space], given: dict) -> tuple[int, ...]:
    for name, space in spaces.items():
        for _, leaf, part in pair_up(space, given[name], name) if name in given else ():
            shape = jnp.asarray(part).shape
            return shape[: max(len(shape) - leaf.ndim, 0)]
    raise ValueError("the data has no observation, reward or flag to take its shape from")


def _over(fn: Callable, rank: int, *args: Any) -> Any:
    """`fn` mapped over the first `rank` axes."""
    for _ in range(rank):
        fn = jax.vmap(fn)
    return fn(*args)


def _looks_back(bound: TypedTransform) -> bool:
    """Whether an observation depends on the reward, flags or info that came with it."""
    step = blank_step(bound.inner)

    def observation(step_without_observation: TimeStep) -> Any:
        whole = step_without_observation.replace(observation=step.observation)
        return bound.observe(jax.random.key(0), bound.types.state, whole)[1].observation

    return bool(tracing.reads(observation, step_without_observation=step))


def _step_of(record: dict, observation: Any) -> TimeStep:
    return TimeStep(
        observation, *(record[name] for name in ("reward", "terminated", "truncated", "info"))
    )


def _advance(
    bound: TypedTransform, key: chex.PRNGKey, memory: Any, record: dict
) -> tuple[Any, dict]:
    """The memory after a record's action, and all of the record's output but its observation."""
    memory, action = bound.act(jax.random.fold_in(key, 1), memory, record["action"])
    _, after = bound.observe(key, memory, _step_of(record, record["next_observation"]))
    done = record["done"]
    if bound.changes_flags:
        # Where only `done` was kept, it stands in for the flags.
        flagged = record | {"truncated": record["truncated"] | done}
        done = bound.observe(key, memory, _step_of(flagged, record["next_observation"]))[1].done
    out = {name: getattr(after, name) for name in ("reward", "terminated", "truncated", "info")}
    return memory, out | {"action": action, "next_observation": after.observation, "done": done}


def _transition(bound: TypedTransform, key: chex.PRNGKey, record: dict) -> dict:
    _, first = bound.begin(jax.random.fold_in(key, 2), record["observation"])
    return _advance(bound, key, bound.types.state, record)[1] | {"observation": first}


def _replay(bound: TypedTransform, keys: chex.PRNGKey, records: dict) -> dict:
    def one_step(carry: tuple, inputs: tuple) -> tuple[tuple, dict]:
        (memory, last_key, last), (key, record) = carry, inputs
        memory, seen = bound.observe(last_key, memory, _step_of(last, record["observation"]))
        memory, observation = bound.begin_if(
            last["done"],
            jax.random.fold_in(key, 2),
            record["observation"],
            (memory, seen.observation),
        )
        memory, out = _advance(bound, key, memory, record)
        return (bound.types.fit_state(memory), key, record), out | {"observation": observation}

    before = jax.tree.map(lambda x: jnp.zeros_like(x[0]), records) | {"done": jnp.array(True)}
    memory, _ = bound.begin(jax.random.key(0), before["observation"])
    return jax.lax.scan(one_step, (memory, keys[0], before), (keys, records))[1]
