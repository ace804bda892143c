"""What a pipeline is made of."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any, Self

import chex
import jax

from jaxwrap._compiler.structure import structure
from jaxwrap._compiler.tracing import abstract, abstract_key
from jaxwrap.core.env import Action, Env, Params, State
from jaxwrap.core.recipe import HasRecipe, Recipe, SameObject
from jaxwrap.core.stage import Stage, StageContext
from jaxwrap.core.wrapper import INHERITED, Wrapper
from jaxwrap.pipeline.sharding import on_automatic_axes
from jaxwrap.pipeline.state import PipelineState
from jaxwrap.pipeline.typed_env import TypedEnv
from jaxwrap.spaces.table import Description, Row, lines_of


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Links(HasRecipe, Env[PipelineState]):
    """An env and its stages, as a value that can be compared and printed."""

    innermost: TypedEnv
    runner: Env
    """The nest of wrappers that does the work, unchecked and not jitted."""
    stages: tuple[Stage, ...] = ()
    contexts: tuple[StageContext, ...] = ()
    recipe: Recipe | None = None
    is_inner: bool = False
    """Whether a user's stage holds it, and so calls it while the outer pipeline is traced."""

    def __post_init__(self) -> None:
        for name in set(INHERITED) - {"default_params"}:
            object.__setattr__(self, name, getattr(self.runner, name))

    @property
    def default_params(self) -> Params:
        """A copy, so that editing it changes nothing here."""
        return jax.tree.map(lambda x: x, self.runner.default_params)

    @property
    def source(self) -> Env:
        """The env that was given to `pipe`."""
        return self.innermost.source

    @property
    def parent(self) -> Self | None:
        """This pipeline without its last stage."""
        return self.contexts[-1].below if self.contexts else None

    def lineage(self) -> list[Self]:
        """The pipeline after each stage, starting with the bare env."""
        return [*(context.below for context in self.contexts), self]

    @property
    def name(self) -> str:
        """The innermost env's name."""
        recipe = self.lineage()[0].recipe
        return recipe.text(recipe.factory.incidental) if recipe else type(self.source).__name__

    def titled_lineage(self) -> list[tuple[str, Self]]:
        """The pipeline after each stage that is shown, under that stage's name."""
        bare, *links = self.lineage()
        shown = [(repr(stage), link) for stage, link in zip(self.stages, links) if stage.shown]
        return [(self.name, bare), *shown]

    @property
    def renderer(self) -> Env:
        """The outermost env or wrapper that has a `render` of its own, or else the innermost."""
        for env in self.runner, self.innermost:
            while isinstance(env, Wrapper) and type(env).render is Wrapper.render:
                env = env.env
            if (found := env.renderer if isinstance(env, Links) else env).can_render:
                break
        return found

    @property
    def can_render(self) -> bool:
        return self.renderer.can_render

    def render(self, state: State, **options: Any) -> chex.Array:
        """One env's image, from its innermost state or from this pipeline's.

        Args:
            state: The innermost env's, or this pipeline's.
            **options: For the renderer.
        """
        state = self.unwrap(state) if isinstance(state, PipelineState) else state
        return self.renderer.render(state, **options)

    def table(self) -> Description:
        """The table that it prints as: the env's spaces, then what each stage changed."""
        rows = []
        before: dict[str, Any] = {}
        for title, link in self.titled_lineage():
            spaces = link.spec.spaces
            rows.append(Row(title, {k: lines_of(x, before.get(k)) for k, x in spaces.items()}))
            before = spaces
        return Description(rows)

    @property
    def is_certain(self) -> bool:
        """Whether it holds no code of the user's, so that its recipes say all that it does."""
        bare = self.lineage()[0].recipe
        is_built_in = bare and bare.is_certain and all(stage.is_certain for stage in self.stages)
        return bool(is_built_in) and self.host_simulator is None

    def with_recipe(self, recipe: Recipe) -> Self:
        """This pipeline, named and compared by the call that made it.

        Args:
            recipe: That call.
        """
        if self.stages and self.lineage()[0].recipe:  # these already say how to build it
            return self
        return dataclasses.replace(self, recipe=recipe)

    @functools.cached_property
    def _identity(self) -> Hashable:
        if self.recipe:
            return self.recipe.identity, self.spec, SameObject(self.host_simulator)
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
        return structure_of(self.runner)

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Links) or self._identity != other._identity:
            return False
        # The same function or object may have read other values when the other one was built.
        return self.runner is other.runner or self._is_plain or self._structure == other._structure

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def structure_of(env: Env) -> Hashable:
    """What an env computes, to compare with another's."""

    def episode(key: chex.PRNGKey, action: Action) -> tuple:
        state, first = env.reset(key)
        return first, env.step(key, state, action), env.restart(key, state)

    with jax.core.eval_context():
        action = abstract(env.spec.action, env.batch_shape)
        return structure(jax.make_jaxpr(on_automatic_axes(env, episode))(abstract_key(), action))
