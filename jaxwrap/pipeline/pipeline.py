"""A pipeline: an immutable, jitted environment that checks what it is given."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import chex
import jax

from jaxwrap._compiler import dataflow
from jaxwrap._compiler.structure import structure
from jaxwrap._compiler.tracing import abstract, abstract_key
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.errors import blame
from jaxwrap.core.recipe import HasRecipe, Recipe, SameObject
from jaxwrap.core.settled import difference
from jaxwrap.core.stage import Stage, StageContext, unique_names
from jaxwrap.core.wrapper import INHERITED
from jaxwrap.pipeline.cache import BoundedCache
from jaxwrap.pipeline.inputs import check_params, screened_action
from jaxwrap.pipeline.sharding import on_automatic_axes
from jaxwrap.pipeline.state import PipelineState
from jaxwrap.pipeline.typed_env import TypedEnv
from jaxwrap.spaces.sampling import typed_key
from jaxwrap.spaces.table import Description, Row, lines_of
from jaxwrap.spaces.values import coerce

Value = TypeVar("Value")

_SHARED_CODE = BoundedCache(16)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Parts(HasRecipe, Env[PipelineState]):
    innermost: TypedEnv
    runner: Env
    """The nest of wrappers that does the work, unchecked and not jitted."""
    stages: tuple[Stage, ...] = ()
    contexts: tuple[StageContext, ...] = ()
    recipe: Recipe | None = None
    is_inner: bool = False
    """Whether a user's stage holds it, and so calls it while the outer pipeline is traced."""

    def __post_init__(self) -> None:
        for name in INHERITED:
            object.__setattr__(self, name, getattr(self.runner, name))


class Pipeline(_Parts):
    """What `pipe` returns: an env, and the `stages` around it."""

    @classmethod
    def of(cls, env: Env) -> "Pipeline":
        """An env as a pipeline with no stages."""
        with blame(type(env).__name__):
            typed = TypedEnv(env)
        return cls(typed, typed)

    def then(self, stage: Stage, traced: list | None = None) -> "Pipeline":
        """This pipeline and one more stage, which may reuse what it `traced` in another."""
        stages = (*self.stages, stage)
        context = StageContext(unique_names(stages)[-1], self, traced or [])
        with blame(repr(stage)):
            runner = stage.wrap(self.runner, context)
        if isinstance(runner, Pipeline):
            return runner
        return Pipeline(self.innermost, runner, stages, (*self.contexts, context))

    def rebuilt(
        self, replacing: Callable[[Stage, "Pipeline"], Sequence[Stage]], first: Sequence[Stage] = ()
    ) -> "Pipeline":
        """This pipeline with `replacing(stage, pipeline up to it)` in the place of each stage.

        `first` goes before them all. The stages that stay compute what they did when built.
        """
        bare, *links = self.lineage()
        result = functools.reduce(Pipeline.then, first, bare)
        for link in links:
            stage, context = link.stages[-1], link.contexts[-1]
            for new in replacing(stage, link):
                if new is stage and result.runner is context.below.runner:
                    result = link
                else:
                    result = result.then(new, context.traced if new is stage else None)
        return result

    def reset(
        self, key: chex.PRNGKey, params: Params = None, *, statistics: Mapping | None = None
    ) -> tuple[PipelineState, TimeStep]:
        """Start every environment, and the running statistics from `statistics` if given."""
        if statistics is None and not self.is_inner:
            for stage in self.stages:
                stage.starting_from(None)  # refused if it cannot do without
        return self._marked_reset(*self._code.reset(key, params, statistics))

    def step(
        self, key: chex.PRNGKey, state: PipelineState, action: Action, params: Params = None
    ) -> tuple[PipelineState, TimeStep]:
        """Advance by one step."""
        if not isinstance(action, jax.Array) or self.spec.rejects_nan:
            if isinstance(action, PipelineState):
                raise TypeError("the action is a state; the order is step(key, state, action)")
            action = screened_action(self.spec, action)
        state, step = self._code.step(key, state, action, params)
        if self.is_inner and self.autoresets:
            flags = {name: getattr(step, name) for name in ("terminated", "truncated")}
            step = step.replace(**{name: dataflow.mark(x, name) for name, x in flags.items()})
        return state, step

    def restart(
        self, key: chex.PRNGKey, ended: PipelineState, params: Params = None
    ) -> tuple[PipelineState, TimeStep]:
        """Start the next episode of every environment. The running statistics go on."""
        return self._marked_reset(*self._code.restart(key, ended, params))

    @property
    def overrides_restart(self) -> bool:
        return self.runner.overrides_restart

    def unwrap(self, state: PipelineState) -> State:
        return self.runner.unwrap(state.unpack())

    @property
    def source(self) -> Env:
        """The env that was given to `pipe`."""
        return self.innermost.env

    @property
    def parent(self) -> "Pipeline | None":
        """This pipeline without its last stage."""
        return self.contexts[-1].below if self.contexts else None

    def lineage(self) -> list["Pipeline"]:
        """The pipeline after each stage, starting with the bare env."""
        return [*(context.below for context in self.contexts), self]

    @property
    def name(self) -> str:
        """The innermost env's name."""
        recipe = self.lineage()[0].recipe
        return recipe.text(recipe.factory.incidental) if recipe else type(self.source).__name__

    def titled_lineage(self) -> list[tuple[str, "Pipeline"]]:
        """The pipeline after each stage that is shown, under that stage's name."""
        bare, *links = self.lineage()
        shown = [(repr(stage), link) for stage, link in zip(self.stages, links) if stage.shown]
        return [(self.name, bare), *shown]

    def table(self) -> Description:
        rows: list[Row] = []
        before = self.innermost.spec
        for title, link in self.titled_lineage():
            parts = {k: lines_of(space, before.spaces[k]) for k, space in link.spec.spaces.items()}
            if rows:
                parts["info"] = [line for line in parts["info"] if line.changed]
            rows.append(Row(title, parts))
            before = link.spec
        return Description(rows)

    def cached(self, key: Hashable, build: Callable[[], Value]) -> Value:
        """`build()`, kept with this pipeline's compiled code, among the last few."""
        return self._code.derived.get(key, build)

    @property
    def is_certain(self) -> bool:
        """Whether it holds no code of the user's, so that its recipes say all that it does."""
        bare = self.lineage()[0].recipe
        return bool(bare and bare.is_certain and all(stage.is_certain for stage in self.stages))

    def with_recipe(self, recipe: Recipe) -> "Pipeline":
        if self.stages and self.lineage()[0].recipe:  # these already say how to build it
            return self
        return dataclasses.replace(self, recipe=recipe)

    @functools.cached_property
    def _code(self) -> "_Code":
        if not self.is_certain:
            return _Code(self)
        # A suite lets its users register another env under the same name.
        key = self._identity, self.innermost.structure()
        return _SHARED_CODE.get(key, lambda: _Code(dataclasses.replace(self, is_inner=False)))

    def _marked_reset(self, state: PipelineState, step: TimeStep) -> tuple[PipelineState, TimeStep]:
        if self.is_inner and self.autoresets:
            step = step.replace(terminated=dataflow.mark(step.terminated, "reset"))
        return state, step

    @functools.cached_property
    def _identity(self) -> Hashable:
        if self.recipe:
            return self.recipe.identity, self.spec
        if self.parent:
            return self.parent._identity, self.stages[-1].identity()
        return SameObject(self.source), self.spec

    @property
    def _is_plain(self) -> bool:
        """Whether only registered factories made it, and from plain data."""
        recipe = self.recipe or (self.stages[-1].recipe if self.stages else None)
        whole = bool(self.recipe or (self.parent and self.parent._is_plain))
        return whole and recipe is not None and recipe.is_plain

    @functools.cached_property
    def _structure(self) -> Hashable:
        def episode(key: chex.PRNGKey, action: Action) -> tuple:
            state, first = self.runner.reset(key)
            return first, self.runner.step(key, state, action), self.runner.restart(key, state)

        with jax.core.eval_context():
            action = abstract(self.spec.action, self.batch_shape)
            return structure(jax.make_jaxpr(episode)(abstract_key(), action))

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pipeline) or self._identity != other._identity:
            return False
        # The same function or object may have read other values when the other one was built.
        return self.runner is other.runner or self._is_plain or self._structure == other._structure

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a pipeline is immutable; build another with jw.pipe")

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.recipe:
            return self.recipe.build, ()
        if self.parent:
            return Pipeline.then, (self.parent, self.stages[-1])
        return Pipeline.of, (self.source,)

    def __copy__(self) -> "Pipeline":
        return self

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


class _Code:
    """A pipeline's jitted functions. They go when it goes, unless it is certain."""

    def __init__(self, pipeline: Pipeline):
        self._pipeline, self._runner = pipeline, pipeline.runner
        # A state may move between meshes, and from training to frozen evaluation.
        titles = [
            stage.recipe.text(stage.recipe.factory.incidental) if stage.recipe else repr(stage)
            for stage in pipeline.stages
        ]
        self._mark = " | ".join([pipeline.name, *titles])
        self.reset, self.step, self.restart = (
            jax.jit(on_automatic_axes(pipeline, fn))
            for fn in (self._reset, self._step, self._restart)
        )
        self.derived = BoundedCache(16)

    def _reset(self, key: chex.PRNGKey, params: Params, statistics: Mapping | None) -> tuple:
        pipeline = self._pipeline
        check_params(pipeline, params, unique_names(pipeline.stages))
        if statistics is not None:
            pipeline = pipeline.rebuilt(lambda stage, _: [stage.starting_from(statistics)])
            if statistics and pipeline is self._pipeline:
                raise ValueError(
                    f"no stage uses these statistics; add {list(statistics)} to the pipeline"
                )
        return self._packed(*pipeline.runner.reset(typed_key(key), params))

    def _step(self, key: chex.PRNGKey, state: State, action: Action, params: Params) -> tuple:
        key, pipeline = typed_key(key), self._pipeline
        layers = self._unpacked(key, state, params)
        action = coerce(pipeline.spec.action, action, pipeline.batch_shape, "action")
        return self._packed(*self._runner.step(key, layers, action, params))

    def _restart(self, key: chex.PRNGKey, ended: State, params: Params) -> tuple:
        key = typed_key(key)
        return self._packed(*self._runner.restart(key, self._unpacked(key, ended, params), params))

    def _packed(self, layers: State, step: TimeStep) -> tuple[PipelineState, TimeStep]:
        return PipelineState.pack(layers, self._mark), step

    def _unpacked(self, key: chex.PRNGKey, state: State, params: Params) -> State:
        if not isinstance(state, PipelineState):
            problem = f"it is a {type(state).__name__}"
        elif state.pipeline != self._mark:
            problem = f"it belongs to {state.pipeline}"
        else:
            expected, _ = jax.eval_shape(self.reset, key, params, None)
            problem = difference(expected.layers, state.layers) or ""
        if problem:
            raise ValueError(
                f"this is not a state of {self._mark}: {problem}. Pass the state that this "
                "pipeline's own reset or step returned, as in state, step = env.reset(key)"
            )
        return state.unpack()
