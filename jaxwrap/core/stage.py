"""The one protocol that everything given to `pipe` implements."""

import collections
import copy
import dataclasses
import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import chex
import jax
import numpy as np

from jaxwrap.core.env import Env
from jaxwrap.core.errors import NeedsSingleEnv, NeedsWholeGames
from jaxwrap.core.recipe import HasRecipe, Immutable, Recipe, SameObject, fingerprint
from jaxwrap.core.spec import Spec
from jaxwrap.core.tunable import Tunable

Product = TypeVar("Product")


class StageContext(Immutable):
    """What a pipeline tells one of its stages.

    Args:
        name: Unique in the pipeline. It tags the stage's keys and names its statistics.
        below: The pipeline up to this stage.
        traced: What `once` gave when the stage was first built, if it is built again.
    """

    def __init__(self, name: str, below: Any = None, traced: list | None = None):
        self.name, self.below, self.traced = name, below, traced or []

    def key(self, key: chex.PRNGKey, use: int = 0) -> chex.PRNGKey:
        """The stage's own key. The inner env gets `key` itself, so its draws never change."""
        # The top bit keeps the tag clear of the small integers that `split` folds in.
        tag = zlib.crc32(f"{self.name}/{use}".encode()) | 1 << 31
        return jax.random.fold_in(key, np.uint32(tag))

    def once(self, trace: Callable[[], Product]) -> Product:
        """`trace()`, or its first result if the stage is built again, as by `freeze`."""
        if not self.traced:
            self.traced.append(trace())
        return self.traced[0]

    def part(self, name: str) -> "StageContext":
        """The context of a stage inside this one."""
        return StageContext(f"{self.name}/{name}")


class Settings(NamedTuple):
    """What a pipeline may be run with, beyond what it was built from."""

    statistics: Mapping | None = None
    """Running statistics to start from."""
    frozen: bool = False
    """Whether they are held still."""
    tuned: Mapping | None = None
    """A value for every tunable, which may be traced."""
    same_draw: bool = False
    """Whether a restart keeps the params that were drawn for the last episode."""


class Chunk(NamedTuple):
    """How a stage takes the agent's next several actions at once."""

    size: int
    execute: int
    """The env's steps from one chunk to the next."""
    spec_fn: Callable[[Spec], Spec]


class Stage(HasRecipe):
    """One link of a pipeline. Implement it as a frozen dataclass with `eq=False, repr=False`."""

    is_altered = False
    chunk: Chunk | None = None
    """Set if the agent's action is a chunk of the inner env's."""

    def wrap(self, env: Env, context: StageContext) -> Env:
        """The env seen through this stage.

        Where it may not stand, it raises a `Misplaced` with the reason.
        """
        raise NotImplementedError

    def without_env(self, context: StageContext) -> "Stage | None":
        """The `Transform` that it is on recorded data or a robot, or `None` if it is nothing.

        A stage that steps the env has no such form.
        """
        raise NotImplementedError

    def given(self, settings: Settings) -> "Stage":
        """This stage under some settings; the very same object if none of them concerns it."""
        return self

    def spanning(self, variants: Sequence["Stage"]) -> "Stage":
        """This stage, with a spec that holds for these others, whose options differ."""
        return self

    @property
    def name(self) -> str:
        return self.recipe.name if self.recipe else "custom"

    @property
    def shown(self) -> bool:
        """Whether it has a row in a pipeline's table."""
        return True

    @property
    def tunables(self) -> tuple[Tunable, ...]:
        """The options whose values it takes from `Settings.tuned`."""
        return ()

    @property
    def has_statistics(self) -> bool:
        return self.given(Settings(statistics={})) is not self

    @property
    def needs_statistics(self) -> bool:
        """Whether it cannot start without `Settings.statistics`."""
        return False

    @property
    def parts(self) -> Sequence["Stage"]:
        """The stages that take its place in a pipeline."""
        return (self,)

    @property
    def is_certain(self) -> bool:
        """Whether equal stages are certain to compute the same, and may share compiled code."""
        return self.recipe is not None and self.recipe.is_certain and not self.is_altered

    def with_recipe(self, recipe: Recipe) -> "Stage":
        stage = copy.copy(self)
        object.__setattr__(stage, "recipe", recipe)
        return stage

    def with_fields(self, **changes: Any) -> Self:
        """A copy under the same name, which its recipe no longer describes."""
        stage = copy.copy(self)
        for name, value in (changes | {"is_altered": True}).items():
            object.__setattr__(stage, name, value)
        return stage

    def identity(self) -> Hashable:
        if self.is_altered:
            return SameObject(self)
        if self.recipe:
            return self.recipe.identity
        own: Any = self
        return fingerprint([type(self), *(getattr(self, f.name) for f in dataclasses.fields(own))])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stage) and self.identity() == other.identity()

    def __hash__(self) -> int:
        return hash(self.identity())

    def __repr__(self) -> str:
        return self.recipe.text() if self.recipe else f"{type(self).__name__}()"

    def __copy__(self) -> Self:
        stage = object.__new__(type(self))  # the default would call the factory again
        stage.__dict__.update(self.__dict__)
        return stage

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (
            (self.recipe.build, ())
            if self.recipe and not self.is_altered
            else super().__reduce_ex__(protocol)
        )


def unique_names(stages: Sequence[Stage]) -> list[str]:
    """Name each stage after its factory: `add_noise`, then `add_noise_2`."""
    seen: collections.Counter[str] = collections.Counter()
    names = []
    for stage in stages:
        name = stage.name
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return names


def require_single(env: Env, reason: str) -> None:
    if env.num_envs is not None or env.autoresets:
        raise NeedsSingleEnv(f"{reason}, so it goes before vectorize and autoreset")


def require_new_games(env: Env, what: str) -> None:
    if env.spec.resumes_games:
        raise NeedsWholeGames(f"{what} in the middle of a game, so it goes before episodic_life")


def tunables_of(stages: Sequence[Stage]) -> dict[str, Tunable]:
    found: dict[str, Tunable] = {}
    for each in (each for stage in stages for each in stage.tunables):
        if found.setdefault(each.name, each) != each:
            raise ValueError(f"{found[each.name]} and {each} differ; give them different names")
        found[each.name] = found[each.name].limited(*each.limits)
    return found
