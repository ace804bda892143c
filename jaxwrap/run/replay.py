"""Running transforms over recorded data."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import chex
import jax
import numpy as np

from jaxwrap._compiler.programs import trace
from jaxwrap.core.env import TimeStep
from jaxwrap.core.errors import blame
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import tunables_of
from jaxwrap.core.tunable import fitted_values
from jaxwrap.pipeline.cache import BoundedCache
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.run.offline import Stages, as_transform, stages_of
from jaxwrap.run.records import Untouched, recorded_spaces, transform_records
from jaxwrap.run.trajectory import Trajectory
from jaxwrap.run.transitions import Record
from jaxwrap.spaces import Space
from jaxwrap.spaces.values import children, pair_up
from jaxwrap.tree import named_leaves

Data = TypeVar("Data")

_SHARED_CODE = BoundedCache(16)


def apply(
    transform: Stages,
    spec: Spec,
    data: Data,
    *,
    statistics: Mapping | None = None,
    tuned: Mapping | None = None,
    key: chex.PRNGKey | None = None,
    time_axis: int = 0,
) -> Data:
    """Run a transform over recorded observations, `TimeStep`s or a `Trajectory`.

    `spec` describes the data, which may have any leading dimensions. A transform with memory
    is replayed along a trajectory's `time_axis`, afresh at the start and after each `done`.
    Actions go the way they go live: from the agent's space to the env's. `transform` can be
    anything that `as_transform` takes. A field that no stage touches is returned as it came.

    >>> frames = jw.Trajectory(observation=jnp.arange(4.0), done=jnp.arange(4) == 1)
    >>> jw.apply(jw.frame_stack(2), jw.Spec(jw.Box(), jw.Box()), frames).observation.tolist()
    [[0.0, 0.0], [0.0, 1.0], [2.0, 2.0], [2.0, 3.0]]
    """
    if not isinstance(spec, Spec):
        raise TypeError("apply: the second argument is the spec of the recorded env, env.spec")
    with blame("apply"):
        settings = statistics, fitted_values(tunables_of(stages_of(transform)), tuned)

    def run(given: Record, time_axis: int | None = None) -> Record:
        with blame("apply"):
            return _run(_code(transform, spec, time_axis), spec, given, settings, key)

    if isinstance(data, Trajectory):
        given = {name: value for name, value in vars(data).items() if value is not None}
        given = {name: x for name, x in given.items() if name not in ("extras", "state")}
        return data.replace(**run(given, time_axis))
    if not isinstance(data, TimeStep):
        return run({"next_observation": data})["next_observation"]
    given = {name: getattr(data, name) for name in ("reward", "terminated", "truncated", "info")}
    results = run(given | {"next_observation": data.observation})
    if data.final is not None:
        results["final"] = run(given | {"next_observation": data.final})["next_observation"]
    return data.replace(observation=results.pop("next_observation"), **results)


def _code(transform: Stages, spec: Spec, time_axis: int | None) -> Callable:
    """`transform_records`, compiled. Earlier code serves only if it is certainly the same."""
    stages = transform if isinstance(transform, Pipeline) else tuple(stages_of(transform))

    def run(given: Record, settings: tuple, key: chex.PRNGKey | None) -> tuple:
        transform = as_transform(stages, settings[0], tuned=settings[1])
        return transform_records(transform, spec, given, key, time_axis)

    if isinstance(stages, Pipeline):
        return stages.cached((apply, spec, time_axis), lambda: jax.jit(run))
    if all(stage.is_certain for stage in stages):
        return _SHARED_CODE.get((stages, spec, time_axis), lambda: jax.jit(run))
    return functools.partial(_traced_anew, run)


def _traced_anew(fn: Callable, *args: Any) -> Any:
    program, values = trace(fn, *args)

    def build() -> Callable:
        return jax.jit(lambda values, *args: program.given(values)(*args))

    return (_SHARED_CODE.get(program, build) if program.can_be_shared() else build())(values, *args)


def _run(
    code: Callable, spec: Spec, given: Record, settings: tuple, key: chex.PRNGKey | None
) -> Record:
    """Call `code`, and make up for the 64-bit values that JAX narrows on their way in."""
    spaces = recorded_spaces(spec)
    given = {name: _without_lists(spaces.get(name), x, name) for name, x in given.items()}
    arrays = jax.tree.map(lambda x: np.asarray(x) if type(x) is int else x, given)
    results, casts = code(arrays, settings, key)
    leaves = named_leaves(given)
    for cast in casts:
        path, value = leaves[cast.position]
        _require_fit(path, value, cast.dtype)
    return jax.tree.map(
        lambda x: leaves[x.position][1] if isinstance(x, Untouched) else x,
        results,
        is_leaf=lambda x: isinstance(x, Untouched),
    )


def _without_lists(space: Space | None, value: Any, name: str) -> Any:
    """`value` with one array for each list of numbers."""
    if space is None or children(value) is None:
        return value

    def as_array(part: Any) -> Any:
        is_traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(part))
        return np.asarray(part) if isinstance(part, list | tuple) and not is_traced else part

    parts = [as_array(part) for _, _, part in pair_up(space, value, name)]
    return jax.tree.unflatten(jax.tree.structure(space), parts)


def _require_fit(path: str, value: Any, dtype: np.dtype) -> None:
    own = np.dtype(type(value)) if isinstance(value, int | float) else value.dtype
    if isinstance(value, jax.core.Tracer) or own.kind not in "iu":
        return
    if dtype.kind not in "iu":  # it is narrowed before it is converted
        dtype = np.dtype(jax.dtypes.canonicalize_dtype(own))
    if np.can_cast(own, dtype) or not np.size(value):
        return
    limits, array = np.iinfo(dtype), np.asarray(value)
    for extreme in int(array.min()), int(array.max()):
        if not limits.min <= extreme <= limits.max:
            raise ValueError(
                f"{path!r} holds {extreme}, which does not fit the {dtype} that a stage reads it "
                "as; leave it out of that stage's fields=, or convert it first. For 64 bits, "
                "turn on jax_enable_x64"
            )
