"""The conformance test for any env, pipeline or transform."""

import dataclasses
from collections.abc import Mapping, Sequence

import chex
import jax
import jax.numpy as jnp

from jaxwrap._compiler.tracing import abstract, abstract_key
from jaxwrap.checks.checked import checked, raise_if_invalid
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import Settings, Stage
from jaxwrap.core.transform import Transform
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.pipeline.pipeline import Pipeline
from jaxwrap.pipeline.sharding import on_automatic_axes
from jaxwrap.spaces import sample
from jaxwrap.spaces.values import pair_up
from jaxwrap.stages.vectorize import vectorize
from jaxwrap.tree import named_leaves


@dataclasses.dataclass(frozen=True)
class Report:
    """The outcome of each check. A note is something that `pipe` puts right by itself."""

    subject: str
    failures: Mapping[str, str | None]
    notes: Mapping[str, str | None]

    def __repr__(self) -> str:
        lines = [
            f"  {verdict if finding else 'ok':6}{name}{f': {finding}' if finding else ''}"
            for verdict, findings in (("FAIL", self.failures), ("note", self.notes))
            for name, finding in findings.items()
        ]
        return "\n".join([self.subject, *lines])


def check(
    env: Env | Transform,
    spec: Spec | None = None,
    *,
    num_steps: int = 200,
    statistics: Mapping | None = None,
) -> Report:
    """Test an env, a pipeline, or a transform on a `spec`. A failure raises `ValueError`.

    It plays random actions in a small batch, twice.

    Args:
        env: An env, a pipeline or a transform.
        spec: What a transform runs on.
        num_steps: How many steps to play.
        statistics: Running statistics, which a frozen pipeline needs.

    >>> jw.check(jw.make("PlanarArm", camera=None))
    make('PlanarArm', camera=None)
      ok    reset and step match each other and the spec
      ok    dtypes are as declared
      ok    values stay inside the spec
      ok    the same key gives the same run
      ok    no weak types in the state
      ok    step compiles once
    """
    source: Env
    stages: Sequence[Stage]
    if isinstance(env, Transform):
        if spec is None:
            raise ValueError(
                "check: a transform needs a spec to run on, as in jw.check(transform, env.spec)"
            )
        subject, source, stages = repr(env), _Noise(spec), [env]
    elif isinstance(env, Pipeline):
        subject, source, stages = env.name, env.source, env.stages
    else:
        subject, source, stages = type(env).__name__, env, []

    failures: dict[str, str | None] = {}
    notes = {}
    try:
        pipeline = pipe(env) if isinstance(env, Pipeline) else pipe(source, *stages)
    except (ValueError, TypeError, NotImplementedError) as error:
        failures[_BUILDS] = str(error)
    else:
        failures[_BUILDS] = None
        state, first, following, step = _raw_types(source)
        failures["dtypes are as declared"] = _wrong_dtype(source.spec, first, step)
        failures |= _play(pipeline, num_steps, statistics)
        notes = _type_notes(state, following)
    report = Report(subject, failures, notes)
    if any(failures.values()):
        raise ValueError(f"conformance failed for {report}")
    return report


_BUILDS = "reset and step match each other and the spec"


def _raw_types(env: Env) -> tuple[State, TimeStep, State, TimeStep]:
    def reset_and_step(key: chex.PRNGKey, action: Action) -> tuple:
        state, first = env.reset(key, env.default_params)
        return state, first, *env.step(key, state, action, env.default_params)

    action = abstract(env.spec.action, env.batch_shape)
    return jax.eval_shape(reset_and_step, abstract_key(), action)


def _wrong_dtype(spec: Spec, *steps: TimeStep) -> str | None:
    for step in steps:
        for path, leaf, x in pair_up(spec.observation, step.observation, "observation"):
            if not getattr(x, "weak_type", True) and x.dtype != leaf.dtype:
                return f"{path!r} is declared {leaf.dtype} but is {x.dtype}; change one of them"
    return None


def _type_notes(state: State, following: State) -> dict[str, str | None]:
    pairs = list(zip(named_leaves({"state": state}), jax.tree.leaves(following)))
    weak = [path for (path, a), b in pairs if a.weak_type or b.weak_type]
    changing = [path for (path, a), b in pairs if (a.dtype, a.weak_type) != (b.dtype, b.weak_type)]
    return {
        "no weak types in the state": _about(weak, "come from Python scalars; pipe firms them up"),
        "step compiles once": _about(changing, "change type, so without pipe it compiles twice"),
    }


def _about(paths: list[str], finding: str) -> str | None:
    return f"{paths} {finding}" if paths else None


def _play(env: Pipeline, num_steps: int, statistics: Mapping | None) -> dict[str, str | None]:
    env = checked(env if env.num_envs else pipe(env, vectorize(4)))

    def run() -> tuple[State, TimeStep, jax.Array]:
        # Built and compiled anew, or randomness that tracing bakes in would go unseen.
        stages = [stage.given(Settings(statistics)) for stage in env.stages]
        runner = pipe(Pipeline.of(env.source), *stages).runner

        def advance(carry: tuple, keys: chex.PRNGKey) -> tuple[tuple, jax.Array]:
            state, step, length = carry
            state, step = runner.step(keys[0], state, env.sample_action(keys[1], step.observation))
            unfinished = jnp.where(step.done, 0, length + 1)
            return (state, step, unfinished), unfinished.max()

        def episode(key: chex.PRNGKey) -> tuple[State, TimeStep, jax.Array]:
            start = *runner.reset(key), jnp.zeros(env.batch_shape, jnp.int32)
            keys = jax.random.split(key, (num_steps, 2))
            (state, step, _), lengths = jax.lax.scan(advance, start, keys)
            return state, step, lengths.max(initial=0)

        return jax.jit(on_automatic_axes(env, episode))(jax.random.key(0))

    (state, step, longest), (other_state, other_step, _) = run(), run()
    breach, limit = None, env.spec.max_steps
    if env.autoresets and limit is not None and longest >= limit:
        breach = f"an episode went on past max_steps={limit}; raise that, or set it to None"
    try:
        raise_if_invalid(state)
    except ValueError as error:
        breach = str(error)
    ours = named_leaves({"state": env.runner.unwrap(state), "step": step})
    others = jax.tree.leaves((env.runner.unwrap(other_state), other_step))
    differing = [path for (path, a), b in zip(ours, others) if ((a != b) & (a == a)).any()]
    drift = _about(differing[:3], "differ; draw only from the key, and keep nothing on self")
    return {"values stay inside the spec": breach, "the same key gives the same run": drift}


class _Noise(Env):
    """Random values from a spec, with episodes of ten steps on average."""

    def __init__(self, spec: Spec):
        self.spec = spec.without_time_limit()

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        return self.step(key, (), None)

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        spec, (value_key, end_key) = self.spec, jax.random.split(key)
        observation, reward, info = sample((spec.observation, spec.reward, spec.info), value_key)
        terminated, truncated = jax.random.bernoulli(end_key, 0.05, (2,))
        return state, TimeStep(observation, reward, terminated, truncated, info)
