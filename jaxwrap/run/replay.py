"""Running transforms over recorded data."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

import chex
import jax
import numpy as np

from jaxwrap._compiler.programs import trace
from jaxwrap.core.env import TimeStep
from jaxwrap.core.errors import blame
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import Stage, tunables_of
from jaxwrap.core.transform import Transform
from jaxwrap.core.tunable import fitted_values
from jaxwrap.pipeline.cache import BoundedCache
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.run import lengths, recordings, timeline
from jaxwrap.run.lookahead import through_stages
from jaxwrap.run.offline import Stages, require_raw_spec, stages_of, without_env
from jaxwrap.run.reading import Reading
from jaxwrap.run.records import Untouched, recorded_spaces
from jaxwrap.run.trajectory import Trajectory
from jaxwrap.run.transitions import Record
from jaxwrap.spaces import Space
from jaxwrap.spaces.sampling import typed_key
from jaxwrap.transforms.chain import chain
from jaxwrap.tree import named_leaves

Data = TypeVar("Data")

_SHARED_CODE = BoundedCache(16)


def apply(
    transform: Stages,
    spec: Spec,
    data: Data,
    *,
    actions: Literal["env", "agent"] | None = None,
    statistics: Mapping | None = None,
    tuned: Mapping | None = None,
    key: chex.PRNGKey | None = None,
    time_axis: int = 0,
) -> Data:
    """Run a transform over recorded data. A field that no stage touches is returned as it came.

    Args:
        transform: A pipeline, a stage or a list of them.
        spec: That of the recorded env.
        data: Observations, `TimeStep`s or a `Trajectory`, with any leading dimensions; or a list
            of trajectories, each a whole episode. Arrays may be NumPy's, or in an HDF5 file.
        actions: Whose the data's actions are. The `"env"`'s, as in demonstrations, become the
            agent's, and the `"agent"`'s become the env's. It is needed if the stages change them.
        statistics: The running statistics of the normalisers.
        tuned: Values for some of the tunables.
        key: For a transform that draws at random.
        time_axis: Along which memory is replayed, afresh at the start and after each `done`.

    >>> frames = jw.Trajectory(observation=jnp.arange(4.0), done=jnp.arange(4) == 1)
    >>> jw.apply(jw.frame_stack(2), jw.Spec(jw.Box(), jw.Box()), frames).observation.tolist()
    [[0.0, 0.0], [0.0, 1.0], [2.0, 2.0], [2.0, 3.0]]
    >>> shown, spec = jw.Trajectory(action=[0.5, 1.0]), jw.Spec(jw.Box(), jw.Box(-2, 2))
    >>> jw.apply(jw.rescale_action(), spec, shown, actions="env").action.tolist()
    [0.25, 0.5]
    """
    if not isinstance(spec, Spec):
        raise TypeError("apply: the second argument is the spec of the recorded env, env.spec")
    with blame("apply"):
        if actions not in (None, "env", "agent"):
            raise ValueError(f'actions says whose they are, "env" or "agent"; got {actions!r}')
        require_raw_spec(transform, spec)
        stages = transform if isinstance(transform, Pipeline) else tuple(stages_of(transform))
        settings = statistics, fitted_values(tunables_of(stages_of(stages)), tuned)
        job = _Job(stages, spec, settings, key, Reading(time_axis, actions), {})
        return _applied(job, list(data) if isinstance(data, Iterator) else data)


class _Job(NamedTuple):
    stages: Pipeline | tuple[Stage, ...]
    spec: Spec
    settings: tuple
    key: chex.PRNGKey | None
    reading: Reading
    traced: dict
    """A user's stages as they are in this one call, by the types of the data."""


def _applied(job: _Job, data: Any) -> Any:
    if isinstance(data, Trajectory):
        return _trajectory(job, data, is_episode=False)
    if isinstance(data, list | tuple) and data and all(isinstance(x, Trajectory) for x in data):
        episodes = []
        for index, episode in enumerate(data):
            key = None if job.key is None else jax.random.fold_in(typed_key(job.key), index)
            with blame(f"episode {index}"):
                episodes.append(_trajectory(job._replace(key=key), episode, is_episode=True))
        return episodes
    if job.reading.actions and not isinstance(data, TimeStep):
        raise ValueError(
            "bare data is taken for observations, but actions= was given; pass "
            "jw.Trajectory(observation=..., action=...), or a list of those"
        )
    job = job._replace(reading=Reading())
    if not isinstance(data, TimeStep):
        return _step(job, {}, data)["observation"]
    given = {name: getattr(data, name) for name in ("reward", "terminated", "truncated", "info")}
    results = _step(job, given, data.observation)
    if data.final is not None:
        results["final"] = _step(job, given, data.final)["observation"]
    return data.replace(**results)


def _step(job: _Job, given: Record, observation: Any) -> Record:
    """A step's observation is the `next_observation` of a transition, unknown to the caller."""
    try:
        results = _run(job, given | {"next_observation": observation})
    except ValueError as error:
        error.args = (str(error).replace("next_observation", "observation"),)
        raise
    return {name.removeprefix("next_"): x for name, x in results.items()}


def _trajectory(job: _Job, data: Trajectory, is_episode: bool) -> Trajectory:
    given = {name: value for name, value in vars(data).items() if value is not None}
    given = {name: x for name, x in given.items() if name not in ("extras", "state")}
    return data.replace(**_run(job, given, is_episode))


def _run(job: _Job, given: Record, is_episode: bool = False) -> Record:
    spaces = _spaces(job, given)
    found = {name: recordings.as_arrays(spaces.get(name), x, name) for name, x in given.items()}
    given = {name: arrays for name, (arrays, _) in found.items()}
    recordings.require_numbers(given)
    if job.reading.actions == "env" and "action" in given:
        recordings.require_categories(job.spec.action, given["action"])
    lead = timeline.leading_shape(spaces, given)
    given, axis = timeline.without_columns(spaces, given, len(lead)), job.reading.time_axis or 0
    if lead and not -len(lead) <= axis < len(lead):
        raise ValueError(f"there is no time_axis={axis} among the data's leading dimensions {lead}")

    given, ends, has_last = timeline.with_every_end(given), {}, False
    if lead and job.reading.time_axis is not None:
        given, has_last = timeline.aligned(given, axis % len(lead))
        lead = timeline.leading_shape(spaces, given)
        ends = timeline.missing_end(given, lead, axis) if is_episode or has_last else {}
    results = _compiled(job, given | ends, lead)
    for name, (_, aside) in found.items():
        if has_last:
            aside = timeline.without_last(aside, axis % len(lead), lead[axis])
        results[name] = recordings.put_back(results[name], aside, name)
    return {name: x for name, x in results.items() if name not in ends}


def _spaces(job: _Job, given: Record) -> dict[str, Space]:
    """The spaces of the fields, as far as they are needed, in the order in which to trust them."""
    spaces = recorded_spaces(job.spec)
    seen = {name: spaces.pop(name) for name in ("observation", "next_observation")}
    if job.reading.actions == "env":
        return seen | {"action": job.spec.action} | spaces
    if "action" not in given or given.keys() & seen.keys():
        is_alike = recordings.is_nested_like(job.spec.action, given.get("action"))
        return seen | spaces | ({"action": job.spec.action} if is_alike else {})
    parts = [part for part, _ in without_env(job.stages, *job.settings)]
    is_live = job.reading.actions and all(isinstance(part, Transform) for part in parts)
    return {"action": (chain(*parts).spec_fn(job.spec) if is_live else job.spec).action} | spaces


def _compiled(job: _Job, given: Record, lead: tuple[int, ...]) -> Record:
    """Run compiled code, and make up for the 64-bit values that JAX narrows on their way in."""
    arrays = jax.tree.map(lambda x: np.asarray(x) if type(x) is int else x, given)
    axis = (job.reading.time_axis or 0) % max(len(lead), 1)
    longer, shape = lengths.padded(arrays, lead, axis) or (None, lead)
    outcome = None
    if longer is not None:
        with contextlib.suppress(ValueError):  # it comes again below, with the data's own shapes
            outcome = _code(job, shape)(longer, job.settings, job.key, np.int32(lead[axis]))
    results, casts = outcome or _code(job, lead)(arrays, job.settings, job.key, None)
    results = lengths.unpadded(results, axis, lead[axis]) if outcome else results
    leaves = named_leaves(given)
    for cast in casts:
        path, value = leaves[cast.position]
        recordings.require_fit(path, value, cast.dtype)
    return Untouched.filled(results, [leaf for _, leaf in leaves])


def _code(job: _Job, lead: tuple[int, ...]) -> Callable:
    """`through_stages`, compiled. Earlier code serves only if it is certainly the same."""
    stages, spec, reading = job.stages, job.spec, job.reading

    def run(lead: tuple, given: Record, settings: tuple, key: Any, length: Any) -> tuple:
        parts = [part for part, _ in without_env(stages, *settings)]
        return through_stages(parts, spec, given, lead, key, reading, length)

    build = functools.partial(jax.jit, run, static_argnums=0)
    if isinstance(stages, Pipeline):
        return functools.partial(stages.cached((apply, spec, reading), build), lead)
    if all(stage.is_certain for stage in stages):
        return functools.partial(_SHARED_CODE.get((stages, spec, reading), build), lead)
    return functools.partial(_traced_anew, job.traced, functools.partial(run, lead))


def _traced_anew(traced: dict, fn: Callable, *args: Any) -> Any:
    leaves, containers = jax.tree.flatten(args)
    if (types := (containers, *map(jax.typeof, leaves))) not in traced:
        traced[types] = trace(fn, *args)
    program, values = traced[types]

    def build() -> Callable:
        return jax.jit(lambda values, *args: program.given(values)(*args))

    return (_SHARED_CODE.get(program, build) if program.can_be_shared() else build())(values, *args)
